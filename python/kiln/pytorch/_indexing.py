"""ATen's ops that read or write by index."""

from collections.abc import Sequence
from typing import Any

import torch

import kiln
from kiln import Tensor

from ._lowering import Expected, lowers, tensor_of, with_axis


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


@lowers("embedding")
def _embedding(out: Expected, weight: Tensor, indices: Tensor, *_for_gradients: object) -> Tensor:
    return kiln.embedding(indices, weight)


@lowers("embedding_dense_backward", applies=lambda *arguments: not arguments[-1])
def _embedding_backward(
    out: Expected, grad: Tensor, indices: Tensor, rows: int, padding: int, _scales: bool
) -> Tensor:
    if padding >= 0:
        grad = kiln.where(indices[..., None] == padding, 0, grad)
    return kiln.embedding_backward(grad, indices, rows)
