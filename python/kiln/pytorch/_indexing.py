"""ATen's ops that read or write by index."""

import math
from collections.abc import Sequence
from typing import Any

import torch

import kiln
from kiln import DType, Tensor

from .._kiln import ops
from ._lowering import Expected, lowers, tensor_of, widened, with_axis


def _has_no_mask(_x: object, indices: Sequence[Any], *_rest: object) -> bool:
    return all(index is None or index.dtype not in (torch.bool, torch.uint8) for index in indices)


@lowers("index.Tensor _unsafe_index.Tensor", applies=_has_no_mask)
def _index(out: Expected, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return x[tuple(slice(None) if index is None else index for index in indices)]


def _has_static_shape(x: object, indices: Sequence[Any], values: Any, adds: bool = False) -> bool:
    """One mask with one value is a fill."""
    return _has_no_mask(x, indices) or (
        len(indices) == 1 and indices[0].dtype is torch.bool and values.ndim == 0 and not adds
    )


@lowers("index_put _unsafe_index_put", applies=_has_static_shape)
def _index_put(
    out: Expected, x: Tensor, indices: Sequence[Any], values: Tensor, adds: bool = False
) -> Tensor:
    if (mask := indices[0]) is not None and mask.dtype is kiln.bool:
        return kiln.where(kiln.reshape(mask, mask.shape + (1,) * (x.ndim - mask.ndim)), values, x)
    return kiln.index_put(x, tuple(indices), values, adds)


@lowers("index_select")
def _index_select(out: Expected, x: Tensor, axis: int, index: Tensor) -> Tensor:
    return kiln.take(with_axis(x), with_axis(index), axis=axis)


@lowers("gather")
def _gather(out: Expected, x: Tensor, axis: int, index: Tensor, **_options: object) -> Tensor:
    x, index = with_axis(x), with_axis(index)
    part = tuple(slice(None if other == axis % x.ndim else size) for other, size in enumerate(index.shape))
    return kiln.take_along_axis(x[part], index, axis=axis)


@lowers("scatter.src scatter.value")
def _scatter(out: Expected, x: Tensor, axis: int, index: Tensor, source: Any) -> Tensor:
    if not isinstance(source, Tensor):
        source = kiln.broadcast_to(tensor_of(source, out.dtype, out.device), index.shape)
    return kiln.scatter(with_axis(x), axis, with_axis(index), with_axis(source)) if index.size else x


@lowers("scatter_add")
def _scatter_add(out: Expected, x: Tensor, axis: int, index: Tensor, source: Tensor) -> Tensor:
    return _scatter_reduce(out, x, axis, index, source, "sum")


@lowers("scatter_reduce.two")
def _scatter_reduce(
    out: Expected, x: Tensor, axis: int, index: Tensor, source: Tensor, how: Any, *, include_self: bool = True
) -> Tensor:
    if not index.size:
        return x
    return kiln.scatter_reduce(
        with_axis(x), axis, with_axis(index), with_axis(source), how, include_self=include_self
    )


@lowers("scatter.reduce scatter.value_reduce")
def _scatter_with(out: Expected, x: Tensor, axis: int, index: Tensor, source: Any, *, reduce: str) -> Tensor:
    if not isinstance(source, Tensor):
        source = kiln.broadcast_to(tensor_of(source, out.dtype, out.device), index.shape)
    return _scatter_reduce(out, x, axis, index, source, {"add": "sum", "multiply": "prod"}[reduce])


@lowers("index_reduce")
def _index_reduce(
    out: Expected, x: Tensor, axis: int, index: Tensor, source: Tensor, how: str, **options: bool
) -> Tensor:
    source = with_axis(source)
    index = kiln.reshape(index, (index.size,) + (1,) * (source.ndim - 1 - axis % source.ndim))
    return _scatter_reduce(out, x, axis, kiln.broadcast_to(index, source.shape), source, how, **options)


@lowers("embedding")
def _embedding(out: Expected, weight: Tensor, indices: Tensor, *_for_gradients: object) -> Tensor:
    return kiln.embedding(indices, weight)


@lowers("embedding_dense_backward")
def _embedding_backward(
    out: Expected, grad: Tensor, indices: Tensor, rows: int, padding: int, scales_by_frequency: bool
) -> Tensor:
    if padding >= 0:
        grad = kiln.where(indices[..., None] == padding, 0, grad)
    if not scales_by_frequency:
        return kiln.embedding_backward(grad, indices, rows)
    counts = kiln.index_add(
        kiln.zeros(rows, dtype=DType.int64, device=out.device), 0, kiln.reshape(indices, -1), 1
    )
    return kiln.embedding_backward(widened(grad), indices, rows) / kiln.maximum(counts, 1)[:, None]


def _ranks_in_mask(mask: Tensor, shape: Sequence[int], otherwise: int) -> Tensor:
    """For each element that the mask selects, in row-major order, the number of those before it."""
    mask = kiln.reshape(kiln.broadcast_to(mask, tuple(shape)), -1)
    return kiln.where(mask, kiln.cumulative_sum(mask) - 1, otherwise)


@lowers("masked_scatter")
def _masked_scatter(out: Expected, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    if not source.size:
        return x
    taken = kiln.take(source, _ranks_in_mask(mask, out.shape, 0))
    return kiln.where(mask, kiln.reshape(taken, out.shape), x)


@lowers("masked_scatter_backward")
def _masked_scatter_backward(out: Expected, grad: Tensor, mask: Tensor, _shape: object) -> Tensor:
    grad, mask = kiln.broadcast_arrays(grad, mask)
    zeros = kiln.zeros(math.prod(out.shape), dtype=out.dtype, device=out.device)
    ranks = _ranks_in_mask(mask, mask.shape, zeros.size)
    return kiln.index_put(zeros, [ranks], kiln.reshape(grad, -1), mode="fill")


@lowers("put")
def _put(out: Expected, x: Tensor, index: Tensor, source: Tensor, adds: bool = False) -> Tensor:
    return kiln.index_put(kiln.reshape(x, -1), [kiln.reshape(index, -1)], kiln.reshape(source, -1), adds)


@lowers("repeat_interleave.Tensor", applies=lambda _counts, output_size=None: output_size is not None)
def _repeat_interleave(out: Expected, counts: Tensor, *, output_size: int) -> Tensor:
    return ops.repeat_interleave(kiln.arange(counts.size, device=out.device), counts, 0, output_size)
