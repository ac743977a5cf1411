"""Kiln's tensors, and its tile kernels on any DLPack arrays.

y = kiln.relu(kiln.asarray(x) @ weight + bias)

kernels = kiln.load("matmul.kiln")
kernels.matmul(a, b, c, BM=128)
"""

# ruff: noqa: F403
from . import _interpreter, _kiln  # noqa: F401
from ._attention import *
from ._backend import *
from ._compiled import *
from ._contractions import *
from ._creation import *
from ._dtypes import *
from ._elementwise import *
from ._errors import *
from ._grids import *
from ._indexing import *
from ._jit import *
from ._kernels import *
from ._layers import *
from ._manipulation import *
from ._matmul import *
from ._memory import *
from ._namespace import *
from ._normalization import *
from ._ordering import *
from ._pickling import *
from ._profiler import *
from ._quantization import *
from ._spatial import *
from ._statistics import *
from ._tensor import *
from ._type_functions import *

__version__ = f"{_kiln.version // 1_000_000}.{_kiln.version // 1000 % 1000}.{_kiln.version % 1000}"

# Tracebacks, pickles and help() then show the public names.
for _public in [value for value in globals().values() if callable(value)]:
    if _public.__module__ != __name__:  # the extension's classes have it already, and are immutable
        _public.__module__ = __name__
del _public
