"""ATen's views, and its ops that make tensors or join them."""

from collections.abc import Sequence
from typing import Any

import kiln
from kiln import DType, Tensor

from ._lowering import Expected, cast, lowers, tensor_of, widened, with_axis


def along(x: Tensor, axis: int, part: Any) -> tuple[Any, ...]:
    """The subscript that takes that part of one axis."""
    return (*[slice(None)] * (axis % x.ndim), part)


@lowers("alias detach lift_fresh expand view _unsafe_view squeeze squeeze.dim squeeze.dims unsqueeze")
def _as_expected(out: Expected, x: Tensor, *_shape: object, **_options: object) -> Tensor:
    return x


@lowers("permute")
def _permute(out: Expected, x: Tensor, axes: Sequence[int]) -> Tensor:
    return kiln.permute_dims(x, tuple(axes))


@lowers("slice.Tensor")
def _slice(
    out: Expected, x: Tensor, axis: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Tensor:
    return x[along(x, axis, slice(start, end, step))]


@lowers("select.int")
def _select(out: Expected, x: Tensor, axis: int, index: int) -> Tensor:
    return x[along(x, axis, index)]


@lowers("split_with_sizes")
def _split(out: Expected, x: Tensor, sizes: Sequence[int], axis: int = 0) -> Sequence[Tensor]:
    return kiln.split(x, list(sizes), axis)


@lowers("slice_scatter")
def _slice_scatter(
    out: Expected, x: Tensor, source: Tensor, axis: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Tensor:
    result = kiln.asarray(x)
    result[along(x, axis, slice(start, end, step))] = source
    return result


@lowers("select_scatter")
def _select_scatter(out: Expected, x: Tensor, source: Tensor, axis: int, index: int) -> Tensor:
    result = kiln.asarray(x)
    result[along(x, axis, index)] = source
    return result


@lowers("cat")
def _cat(out: Expected, tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """As in PyTorch, only images keep their parts' order in memory."""
    joined = kiln.concat([cast(x, out.dtype) for x in tensors if x.size], axis=axis)
    return joined if joined.ndim in (4, 5) else kiln.contiguous(joined)


@lowers("flip")
def _flip(out: Expected, x: Tensor, axes: Sequence[int]) -> Tensor:
    return kiln.flip(with_axis(x), axis=tuple(axes))


@lowers("repeat")
def _repeat(out: Expected, x: Tensor, repeats: Sequence[int]) -> Tensor:
    return kiln.tile(x, tuple(repeats))


@lowers("constant_pad_nd")
def _pad(out: Expected, x: Tensor, widths: Sequence[int], value: Any = 0) -> Tensor:
    return kiln.pad(x, list(widths), value=cast(value, out.dtype))


@lowers("reflection_pad1d reflection_pad2d reflection_pad3d")
def _reflect(out: Expected, x: Tensor, widths: Sequence[int]) -> Tensor:
    return kiln.pad(x, list(widths), "reflect")


@lowers("replication_pad1d replication_pad2d replication_pad3d")
def _replicate(out: Expected, x: Tensor, widths: Sequence[int]) -> Tensor:
    return kiln.pad(x, list(widths), "replicate")


@lowers("replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward", ignores="self")
def _replicate_backward(out: Expected, grad: Tensor, _x: None, widths: Sequence[int]) -> Tensor:
    grad = widened(grad)
    for axis, before in zip(range(grad.ndim - 1, -1, -1), widths[::2], strict=False):
        sources = kiln.clip(kiln.arange(grad.shape[axis], device=out.device) - before, 0, out.shape[axis] - 1)
        zeros = kiln.zeros((*grad.shape[:axis], *out.shape[axis:]), dtype=grad.dtype, device=out.device)
        grad = kiln.index_add(zeros, axis, sources, grad, mode="fill")
    return grad


@lowers("full")
@lowers("full_like", ignores="self")
def _full(out: Expected, _shape: object, value: Any, **_options: object) -> Tensor:
    return tensor_of(value, out.dtype, out.device)


@lowers("scalar_tensor")
def _scalar(out: Expected, value: Any, **_options: object) -> Tensor:
    return tensor_of(value, out.dtype, out.device)


@lowers("empty.memory_format empty_strided empty_permuted new_empty_strided", ignores="self")
def _empty(out: Expected, *_shape: object, **_options: object) -> Tensor:
    return kiln.empty(out.shape, dtype=out.dtype, device=out.device)


@lowers("arange.start_step")
def _arange(out: Expected, start: Any, _end: object, step: Any = 1, **_options: object) -> Tensor:
    wide = DType.float64 if out.dtype.is_floating_point else DType.int64
    counts = kiln.arange(out.shape[0], dtype=wide, device=out.device)
    if (start, step) == (0, 1):
        return counts  # Its range is known, so as indices it needs no check.
    return kiln.add(counts * cast(step, wide), cast(start, wide))


@lowers("prims::iota")
def _iota(out: Expected, _length: int, *, start: int, step: int, **_options: object) -> Tensor:
    return _arange(out, start, None, step)
