"""Keeps whole the functions that PyTorch decomposes before autograd, and for which Kiln has a better op.

No table of decompositions reaches those, so their calls are replaced in Dynamo's graph.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch._prims_common import suggest_memory_format
from torch._subclasses import FakeTensor
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves

from ._losses import cross_entropy
from ._lowering import is_plain
from ._spatial import interpolate


def _conformed(original: Callable[..., Any], substitute: Callable[..., Any], example: torch.Tensor) -> Any:
    """The substitute takes the type that autocast chose for the result, and gives None to decline."""
    dtype, layout = example.dtype, suggest_memory_format(example)

    def call(*positional: Any, **keywords: Any) -> Any:
        result = substitute(dtype, *positional, **keywords)
        return (
            original(*positional, **keywords) if result is None else result.contiguous(memory_format=layout)
        )

    return call


def _lstm(*arguments: Any) -> Any:
    """With oneDNN on, each layer would become one op of that library's."""
    with torch.backends.mkldnn.flags(enabled=False, deterministic=None, allow_tf32=None, fp32_precision=None):
        return torch.lstm(*arguments)


_SUBSTITUTES: dict[object, Callable[[torch.Tensor], Callable[..., Any]]] = {
    F.cross_entropy: functools.partial(_conformed, F.cross_entropy, cross_entropy),
    F.interpolate: functools.partial(_conformed, F.interpolate, interpolate),
    torch.lstm: lambda _example: _lstm,
}


def substitute_functions(model: GraphModule) -> None:
    """Kiln's ops have only backward derivatives, so tensor subclasses and `torch.func` keep PyTorch's."""
    modules = [module for module in model.modules() if isinstance(module, GraphModule)]
    calls = [node for module in modules for node in module.graph.nodes if node.op == "call_function"]
    if any(node.target is torch._C._enter_dual_level for node in calls):
        return
    for node in calls:
        if node.target in _SUBSTITUTES:
            values = tree_leaves([each.meta.get("example_value") for each in (node, *node.all_input_nodes)])
            tensors = [value for value in values if isinstance(value, torch.Tensor)]
            if tensors and all(type(x) is FakeTensor and is_plain(x) for x in tensors):
                node.target = _SUBSTITUTES[node.target](tensors[0])
                node.graph.owning_module.recompile()
