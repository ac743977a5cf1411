"""Kiln's tensors, and its tile kernels on any DLPack arrays.

y = kiln.relu(kiln.asarray(x) @ weight + bias)

kernels = kiln.load("matmul.kiln")
kernels.matmul(a, b, c, BM=128)
"""

# ruff: noqa: F403
from ._backend import *
from ._creation import *
from ._dtypes import *
from ._elementwise import *
from ._errors import *
from ._kernels import *
from ._layers import *
from ._manipulation import *
from ._quantization import *
from ._spatial import *
from ._statistics import *
from ._tensor import *
