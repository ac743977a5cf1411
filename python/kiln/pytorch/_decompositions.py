"""Rules that write ATen's ops with simpler ones, where PyTorch has none that serves."""

import math
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import get_computation_dtype, is_integer_dtype

from ._lowering import decomposes


@decomposes("detach")
def _detach(x: Tensor) -> Tensor:
    """Autograd detaches each result that it saves. The partitioner would recompute none of those."""
    return torch.ops.aten.alias(x)


@decomposes("addbmm")
def _addbmm(bias: Tensor, a: Tensor, b: Tensor, **factors: Any) -> Tensor:
    operands = bias, a.transpose(0, 1).flatten(1), b.flatten(0, 1)
    return torch.addmm(*(x.to(get_computation_dtype(a.dtype)) for x in operands), **factors).to(a.dtype)


@decomposes("linspace")
def _linspace(start: Any, end: Any, count: int, **options: Any) -> Tensor:
    """For an integer type, eager mode first truncates the bounds, which PyTorch's own rule does not."""
    if options.get("dtype") and is_integer_dtype(options["dtype"]):
        start, end = torch.sym_int(start), torch.sym_int(end)
    return torch._refs.linspace(start, end, count, **options)


def _differences(a: Tensor, b: Tensor) -> Tensor:
    wide = get_computation_dtype(a.dtype)
    return a.to(wide).unsqueeze(-2) - b.to(wide).unsqueeze(-3)


@decomposes("_cdist_forward")
def _cdist(a: Tensor, b: Tensor, p: float, _mode: object = None) -> Tensor:
    differences = _differences(a, b)
    distances = (
        differences.sum(-1) if 0 in differences.shape else torch.linalg.vector_norm(differences, p, -1)
    )
    return distances.to(a.dtype).contiguous()


@decomposes("_cdist_backward")
def _cdist_backward(grad: Tensor, a: Tensor, b: Tensor, p: float, distances: Tensor) -> Tensor:
    differences, distances = _differences(a, b), distances.unsqueeze(-1)
    slopes = differences.sign()
    if p == 0:
        slopes = torch.zeros_like(slopes)
    elif p == math.inf:
        slopes = slopes * (differences.abs().to(a.dtype) == distances)
    elif p != 1:
        slopes = torch.where(differences == 0, 0, slopes * (differences.abs() / distances) ** (p - 1))
    return (slopes * grad.unsqueeze(-1)).sum(-2).to(a.dtype).contiguous()


@decomposes("_pdist_forward")
def _pdist(x: Tensor, p: float = 2) -> Tensor:
    rows, columns = torch.triu_indices(x.shape[0], x.shape[0], 1, device=x.device).unbind()
    return torch.ops.aten._unsafe_index(_cdist(x, x, p), [rows, columns])


@decomposes("_pdist_backward")
def _pdist_backward(grad: Tensor, x: Tensor, p: float, distances: Tensor) -> Tensor:
    count = x.shape[0]
    pairs = torch.triu_indices(count, count, 1, device=x.device).unbind()

    def symmetric(values: Tensor) -> Tensor:
        upper = values.new_zeros(count, count).index_put(pairs, values)
        return upper + upper.t()

    return _cdist_backward(symmetric(grad), x, x, p, symmetric(distances))


_SUM, _MEAN, _MAX = range(3)  # ATen's modes of a bag


def _bags_of(indices: Tensor, offsets: Tensor, padding: int, count: int) -> Tensor:
    """An index that counts for nothing goes to a bag past the last, which is then dropped."""
    positions = torch.arange(indices.shape[0], device=indices.device)
    bags = torch.searchsorted(offsets.long(), positions, right=True) - 1
    return torch.where((indices == padding) | (bags < 0), count, bags)


@decomposes("_embedding_bag")
def _embedding_bag(
    weight: Tensor, indices: Tensor, offsets: Tensor, scales_by_frequency: bool = False, mode: int = _SUM,
    is_sparse: bool = False, factors: Tensor | None = None, has_last_offset: bool = False, padding: int = -1,
) -> Any:  # fmt: skip
    """The other results are for the rules below: each index's bag, each bag's size, and its greatest rows."""
    if scales_by_frequency or is_sparse:
        return NotImplemented
    count, width = offsets.shape[0] - has_last_offset, weight.shape[1]
    bags = _bags_of(indices, offsets, padding, count)
    sizes = bags.new_zeros(count + 1).index_add(0, bags, torch.ones_like(bags))
    rows = torch.embedding(weight, indices).to(get_computation_dtype(weight.dtype))
    totals, winners = rows.new_zeros(count + 1, width), bags.new_zeros(count + 1, width)
    if mode == _MAX:
        places = bags.unsqueeze(1).expand_as(rows)
        totals = totals.scatter_reduce(0, places, rows, "amax", include_self=False)
        positions = torch.arange(indices.shape[0], device=indices.device).unsqueeze(1)
        candidates = torch.where(rows == totals[bags], positions, indices.shape[0])
        firsts = winners.scatter_reduce(0, places, candidates, "amin", include_self=False)
        winners = torch.constant_pad_nd(indices.long(), (0, 1))[firsts]
    else:
        totals = totals.index_add(0, bags, rows if factors is None else rows * factors.unsqueeze(1))
    if mode == _MEAN:
        totals = totals / sizes.clamp(min=1).unsqueeze(1)
    return totals[:count].to(weight.dtype, copy=True), bags, sizes[:count].clone(), winners[:count].clone()


@decomposes("_embedding_bag_forward_only")
def _embedding_bag_forward_only(
    weight: Tensor, indices: Tensor, offsets: Tensor, _scales_by_frequency: bool = False, mode: int = _SUM,
    _is_sparse: bool = False, *rest: Any,
) -> Any:  # fmt: skip
    return _embedding_bag(weight, indices, offsets, False, mode, False, *rest)


def _for_each_index(values: Tensor, bags: Tensor) -> Tensor:
    """Each index's row of values, which are zeros for the dropped bag."""
    return torch.constant_pad_nd(values, (0, 0, 0, 1))[bags]


@decomposes("_embedding_bag_backward")
def _embedding_bag_backward(
    grad: Tensor, indices: Tensor, _offsets: Tensor, bags: Tensor, sizes: Tensor, winners: Tensor, rows: int,
    scales_by_frequency: bool, mode: int, is_sparse: bool, factors: Tensor | None, _padding: int = -1,
) -> Any:  # fmt: skip
    if scales_by_frequency or is_sparse:
        return NotImplemented
    wide, sizes = grad.to(get_computation_dtype(grad.dtype)), sizes.unsqueeze(1)
    zeros = wide.new_zeros(rows, grad.shape[1])
    if mode == _MAX:
        return zeros.scatter_add(0, winners, torch.where(sizes > 0, wide, 0)).to(grad.dtype)
    shares = _for_each_index(wide / sizes.clamp(min=1) if mode == _MEAN else wide, bags)
    shares = shares if factors is None else shares * factors.unsqueeze(1)
    return zeros.index_add(0, indices, shares).to(grad.dtype)


@decomposes("_embedding_bag_per_sample_weights_backward")
def _embedding_bag_factors_backward(
    grad: Tensor,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _bags: Tensor,
    _mode: int,
    padding: int = -1,
) -> Tensor:
    """It finds the bags again, since a forward op that stayed PyTorch's may have left them out."""
    bags = _bags_of(indices, offsets, padding, grad.shape[0])
    return (_for_each_index(grad, bags) * torch.embedding(weight, indices)).sum(1)


@decomposes("_weight_norm_interface_backward")
def _weight_norm_backward(
    grad: Tensor, v: Tensor, g: Tensor, norms: Tensor, axis: int
) -> tuple[Tensor, Tensor]:
    """The weight is `g * v / norms`, with a norm for each position on the axis."""
    directions = v / norms
    products = grad * directions
    others = [other for other in range(v.ndim) if other != axis]
    along = products.sum(others, keepdim=True) if others else products
    return (g / norms * (grad - directions * along)).to(v.dtype), along.to(g.dtype)
