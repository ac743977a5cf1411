"""Keeps whole the functions that PyTorch decomposes before autograd, and for which Kiln has a better op.

No table of decompositions reaches those, so their calls are replaced in Dynamo's graph.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensor
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.utils._pytree import tree_leaves

from ._attention import attention
from ._losses import cross_entropy
from ._lowering import is_plain, memory_order
from ._spatial import interpolate


def _conformed(original: Callable[..., Any], substitute: Callable[..., Any], example: torch.Tensor) -> Any:
    """The substitute takes the type that autocast chose for the result, and gives None to decline."""
    dtype, order = example.dtype, memory_order(example.stride())
    back = sorted(range(len(order)), key=order.__getitem__)

    def call(*positional: Any, **keywords: Any) -> Any:
        result = substitute(dtype, *positional, **keywords)
        if result is None:
            return original(*positional, **keywords)
        return result.permute(order).contiguous().permute(back)

    return call


def _lstm(*arguments: Any) -> Any:
    """With oneDNN on, each layer would become one op of that library's."""
    with torch.backends.mkldnn.flags(enabled=False, deterministic=None, allow_tf32=None, fp32_precision=None):
        return torch.lstm(*arguments)


def _grouped_attention(query: torch.Tensor, key: torch.Tensor, *rest: Any, **keywords: Any) -> torch.Tensor:
    """PyTorch's, whose keys may have lost their repeats."""
    is_grouped = query.ndim == key.ndim == 4 and bool(1 < key.shape[1] < query.shape[1])
    keywords["enable_gqa"] = keywords.get("enable_gqa") or is_grouped
    return F.scaled_dot_product_attention(query, key, *rest, **keywords)


def _example(node: object) -> Any:
    return node.meta.get("example_value") if isinstance(node, Node) else None


def _unrepeated(heads: Node) -> Node | None:
    """The [B, G, 1, S, D] that is expanded and reshaped to these [B, H, S, D], or the like for a repeat."""
    if heads.op != "call_method" or len(heads.users) > 1 or _example(heads).ndim != 4:
        return None
    source: Any = heads.args[0]
    if heads.target == "repeat_interleave":
        is_by_heads = (*heads.args[2:], heads.kwargs.get("dim"))[0] in (1, -3)
        return source if is_by_heads and heads.args[1:] and isinstance(heads.args[1], int) else None
    if heads.target != "reshape" or source.target != "expand" or _example(source.args[0]).ndim != 5:
        return None
    batch, _, *rest = _example(heads).shape
    once = _example(source.args[0]).shape
    is_same = sym_eq((batch, _example(source).shape[1], 1, *rest), tuple(once))
    return source.args[0] if statically_known_true(is_same) else None


def _heads_once(x: torch.Tensor) -> torch.Tensor:
    return (x.squeeze(2) if x.ndim == 5 else x).clone()


def _share_heads(call: Node) -> None:
    """Models often copy each key and value for all the heads that share it. Kiln's op takes them once."""
    repeated: Any = call.args[1:3]
    sources = [source for source in map(_unrepeated, repeated) if source]
    if len(sources) == 2 and statically_known_true(operator.eq(*(_example(x).shape[1] for x in sources))):
        for node, source in zip(repeated, sources, strict=True):
            node.op, node.target, node.args, node.kwargs = "call_function", _heads_once, (source,), {}


_SUBSTITUTES: dict[object, Callable[[torch.Tensor], Callable[..., Any]]] = {
    F.cross_entropy: functools.partial(_conformed, F.cross_entropy, cross_entropy),
    F.interpolate: functools.partial(_conformed, F.interpolate, interpolate),
    F.scaled_dot_product_attention: functools.partial(_conformed, _grouped_attention, attention),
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
            values = tree_leaves([_example(each) for each in (node, *node.all_input_nodes)])
            tensors = [value for value in values if isinstance(value, torch.Tensor)]
            if tensors and all(type(x) is FakeTensor and is_plain(x) for x in tensors):
                if node.target is F.scaled_dot_product_attention:
                    _share_heads(node)
                node.target = _SUBSTITUTES[node.target](tensors[0])
                node.graph.owning_module.recompile()
