"""Kiln's ops, run one by one on PyTorch's tensors.

An op whose result's shape depends on elements cannot be traced, so it runs in this way, between two segments.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._prims_common import is_contiguous_or_false
from torch.fx import Node
from torch.utils._pytree import tree_leaves, tree_map_only

import kiln
from kiln import DType, Tensor

from ._lowering import TORCH_TYPES, TYPES, Expected, cast, find, is_plain, lowers, with_axis

_EAGER_OPS: dict[object, Callable[..., Any]] = {}


def _imported(values: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda x: kiln.from_dlpack(x.detach()), values)


def _exported(x: Tensor) -> torch.Tensor:
    output = torch.empty(x.shape, dtype=TORCH_TYPES[x.dtype], device=x.device.device)
    kiln.evaluate(x, out=(output,))
    return output


def kiln_op(schema: str, allocate: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Turns a lowering into an op of `torch.ops.kiln`, for which `allocate` makes empty results.

    Where no segment can take the op, the same lowering runs eagerly. So the op has one meaning everywhere.
    """
    name = "kiln::" + schema[: schema.index("(")]

    def define(lowering: Callable[..., Any]) -> Any:
        def run(*arguments: Any) -> Any:
            allocated, operands = allocate(*arguments), _imported(arguments)
            outputs = tree_leaves(allocated)
            first = Expected(tuple(outputs[0].shape), TYPES[outputs[0].dtype], operands[0].device)
            results = tree_leaves(lowering(first, *operands))
            pairs = [(x, y) for x, y in zip(results, outputs, strict=True) if y is not None]
            kiln.evaluate(*(cast(x, TYPES[y.dtype]) for x, y in pairs), out=tuple(y for _, y in pairs))
            return allocated

        torch.library.define(name, schema[schema.index("(") :])
        torch.library.impl(name, "default", run)
        torch.library.register_fake(name, allocate)
        lowers(name)(lowering)
        return find(name)

    return define


def eager_op_for(node: Node) -> Callable[..., Any] | None:
    """What runs the node in Kiln, if it cannot be lowered. Its results are contiguous, but for nonzero's."""
    if node.target not in _EAGER_OPS:
        return None
    results = tree_leaves(node.meta["val"])
    operands = [each.meta["val"] for each in node.all_input_nodes]
    tensors = [x for x in (*results, *operands) if isinstance(x, torch.Tensor)]
    has_layout = node.target is torch.ops.aten.nonzero.default or all(map(is_contiguous_or_false, results))
    is_possible = has_layout and all(map(is_plain, tensors)) and len({x.device for x in tensors}) == 1
    return _EAGER_OPS[node.target] if is_possible else None


def _runs_eagerly(names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def run(*positional: Any, **keywords: Any) -> Any:
            return tree_map_only(Tensor, _exported, function(*_imported(positional), **_imported(keywords)))

        _EAGER_OPS.update(dict.fromkeys(map(find, names.split()), run))
        return function

    return register


def _nonzero(x: torch.Tensor) -> torch.Tensor:
    """PyTorch's result is column-major."""
    return _exported(kiln.stack(kiln.nonzero(with_axis(_imported(x))))[: x.ndim]).t()


_EAGER_OPS[torch.ops.aten.nonzero.default] = _nonzero


@_runs_eagerly("masked_select")
def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = kiln.broadcast_arrays(with_axis(x), mask)
    return x[mask]


def _as_masks(indices: Sequence[Tensor | None]) -> list[Any]:
    """PyTorch takes bytes as a mask too."""
    return [cast(x, DType.bool) if x is not None and x.dtype is DType.uint8 else x for x in indices]


@_runs_eagerly("index.Tensor")
def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return x[tuple(slice(None) if index is None else index for index in _as_masks(indices))]


@_runs_eagerly("index_put")
def _index_put(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, adds: bool = False) -> Tensor:
    return kiln.index_put(x, _as_masks(indices), values, adds)


@_runs_eagerly("_unique2")
def _unique(
    x: Tensor, _sorts: bool = True, has_inverse: bool = False, has_counts: bool = False
) -> tuple[Tensor, ...]:
    values, _, inverse, counts = kiln.unique_all(x)
    return values, inverse if has_inverse else counts[:0], counts if has_counts else counts[:0]


_runs_eagerly("_unique")(lambda *arguments: _unique(*arguments)[:2])


@_runs_eagerly("repeat_interleave.Tensor")
def _repeat_interleave(counts: Tensor, *, output_size: int | None = None) -> Tensor:
    return kiln.repeat(kiln.arange(counts.size, dtype=counts.dtype, device=counts.device), counts)


@_runs_eagerly("bincount")
def _bincount(x: Tensor, weights: Tensor | None = None, length: int = 0) -> Tensor:
    if x.size and kiln.min(x).item() < 0:
        raise kiln.ArgumentError("bincount: an element is negative")
    if x.size:
        length = max(length, int(kiln.max(x)) + 1)
    if weights is None:
        return kiln.index_add(kiln.zeros(length, dtype=DType.int64, device=x.device), 0, x, 1)
    dtype = DType.float32 if weights.dtype is DType.float32 else DType.float64
    return kiln.index_add(kiln.zeros(length, dtype=dtype, device=x.device), 0, x, weights)
