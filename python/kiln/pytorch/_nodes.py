"""What can be told of a node of an ATen graph: its operands, its fake value, and its dynamic sizes."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils._pytree import tree_leaves

from ._lowering import LOWERINGS

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def operands_of(node: Node) -> tuple[list[Any], dict[str, Any]]:
    """The node's arguments, with None for those that its lowering ignores."""
    if node.target not in LOWERINGS:
        return list(node.args), dict(node.kwargs)
    ignored = LOWERINGS[node.target].ignores
    named = zip(node.target._schema.arguments, node.args, strict=False)
    return (
        [None if parameter.name in ignored else value for parameter, value in named],
        {name: value for name, value in node.kwargs.items() if name not in ignored},
    )


def number(value: Any, sizes: Mapping[object, int]) -> Any:
    if not isinstance(value, SYMBOLIC):
        return value
    kind = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}[type(value)]
    return kind(value.node.expr.subs(sizes))


def numbers(values: Sequence[Any], sizes: Mapping[object, int]) -> tuple[int, ...]:
    return tuple(number(value, sizes) for value in values)


def fake_of(node: Node) -> Any:
    return node.meta.get("val")


def operand_nodes(node: Node) -> list[Node]:
    return [leaf for leaf in tree_leaves(operands_of(node)) if isinstance(leaf, Node)]


def values_around(node: Node) -> list[Any]:
    """The fake operands and results of a node that has a lowering."""
    results = tree_leaves(fake_of(node))[: LOWERINGS[node.target].results]
    return [*results, *map(fake_of, operand_nodes(node))]


def tensors_among(values: Any) -> list[torch.Tensor]:
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def symbols_in(values: list[Any]) -> set[object]:
    sizes = [size for x in tensors_among(values) for size in (*x.shape, *x.stride())]
    return {
        symbol for value in (*sizes, *values) if isinstance(value, SYMBOLIC) for symbol in free_symbols(value)
    }


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return getattr(node.target, "is_view", False) or node.target is torch.ops.aten._unsafe_view.default


def base_of(node: Node) -> Node:
    return base_of(node.args[0]) if is_view(node) else node
