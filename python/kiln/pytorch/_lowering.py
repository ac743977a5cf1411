"""The table of lowerings, each of which writes one ATen op with Kiln's.

A lowering takes what the op must give, and then the op's own arguments, with Kiln's tensors for PyTorch's.
Its results are reshaped and cast to what PyTorch expects. It is not called if they are all empty.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

import kiln
from kiln import DType, Tensor
from kiln._dtypes import NARROW_FLOATS

TYPES = {getattr(torch, dtype.name): dtype for dtype in DType}
TORCH_TYPES = {ours: theirs for theirs, ours in TYPES.items()}

_MAX_RANK = 8

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Expected(NamedTuple):
    """An op's result, or the first of several."""

    shape: tuple[int, ...]
    dtype: DType
    device: kiln.Backend


class Lowering(NamedTuple):
    function: Callable[..., Any]
    applies: Callable[..., bool] | None
    """It takes the op's arguments, with fake tensors."""
    results: int | None
    """Any results past this many are placeholders for the backward op, whose lowering ignores them."""
    ignores: frozenset[str]
    is_random: bool


LOWERINGS: dict[object, Lowering] = {}
_DECOMPOSITIONS: dict[object, Callable[..., Any]] = {}


def find(name: str) -> Any:
    """The op for "add.Tensor", "abs" or "prims::iota"; None if this release of PyTorch has none."""
    space, _, name = name.rpartition("::")
    packet, _, overload = name.partition(".")
    return getattr(getattr(getattr(torch.ops, space or "aten"), packet, None), overload or "default", None)


def lowers(
    names: str,
    *,
    applies: Callable[..., bool] | None = None,
    results: int | None = None,
    ignores: str = "",
    is_random: bool = False,
) -> Callable[[_Function], _Function]:
    """Registers a lowering for each of the ops, whose names are separated by spaces."""

    def register(function: _Function) -> _Function:
        for op in filter(None, map(find, names.split())):
            LOWERINGS[op] = Lowering(function, applies, results, frozenset(ignores.split()), is_random)
        return function

    return register


def decomposes(names: str) -> Callable[[_Function], _Function]:
    """Registers a rule that writes each of the ops with other ATen ops. NotImplemented keeps the op whole."""

    def register(function: _Function) -> _Function:
        _DECOMPOSITIONS.update(dict.fromkeys(filter(None, map(find, names.split())), function))
        return function

    return register


# PyTorch can write these with simpler ops, though its core set keeps them whole.
_ALSO_DECOMPOSED = """
    _batch_norm_no_update _batch_norm_with_update_functional addmv addr as_strided_copy dist elu hardtanh
    index_add index_copy index_fill ldexp lerp linalg_vector_norm log_sigmoid_forward logaddexp narrow_copy
    nll_loss2d_forward permute_copy reflection_pad1d_backward reflection_pad2d_backward renorm
    rrelu_with_noise_backward std_mean tril_indices triu_indices unbind_copy upsample_bicubic2d
    upsample_bilinear2d upsample_nearest2d upsample_trilinear3d vdot view_copy
"""


@functools.cache
def decompositions() -> dict[object, Callable[..., Any]]:
    more = get_decompositions([getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED.split()])
    theirs = {**core_aten_decompositions(), **more}
    return {op: rule for op, rule in theirs.items() if op not in LOWERINGS} | _DECOMPOSITIONS


def is_plain(x: torch.Tensor) -> bool:
    """Whether Kiln has tensors of this kind."""
    is_dense = x.layout is torch.strided and not x.is_nested and not x.is_neg()
    return is_dense and x.dtype in TYPES and x.ndim <= _MAX_RANK and x.device.type in ("cpu", "cuda")


def memory_order(strides: Sequence[Any]) -> list[int]:
    """The axes from the longest stride to the shortest. A dynamic stride counts with its present value."""
    numbers = [stride if isinstance(stride, int) else stride.node.hint or 0 for stride in strides]
    return sorted(range(len(numbers)), key=lambda axis: -abs(numbers[axis]))


@functools.cache
def _fp8_saturates() -> bool:
    """Where PyTorch 2.11 overflows to NaN, as Kiln does, later releases give the greatest number."""
    return not torch.tensor(1e3, device="cpu").to(torch.float8_e4m3fn).float().isnan()


def cast(x: Any, dtype: DType) -> Any:
    """A tensor or a number as PyTorch converts it, so an integer wraps. None stays None."""
    if isinstance(x, Tensor) and dtype is DType.float8_e4m3fn and x.dtype is not dtype and _fp8_saturates():
        x = kiln.clip(kiln.astype(x, DType.float32), -448, 448)
    if x is None or isinstance(x, Tensor):
        return x if x is None else kiln.astype(x, dtype, copy=False)
    if dtype is DType.bool or dtype.is_floating_point:
        return bool(x) if dtype is DType.bool else float(x)
    limits = kiln.iinfo(dtype)
    return (int(x) - limits.min) % (1 << limits.bits) + limits.min


def tensor_of(x: Any, dtype: DType, device: kiln.Backend) -> Tensor:
    """A number that overflows a float type becomes an infinity."""
    if not isinstance(x, Tensor):
        wide = DType.float64 if dtype.is_floating_point else dtype
        x = kiln.full((), cast(x, dtype), dtype=wide, device=device)
    converted: Tensor = cast(x, dtype)
    return converted


def widened(x: Any) -> Any:
    """In the type in which PyTorch computes on it."""
    return cast(x, DType.float32) if x is not None and x.dtype in NARROW_FLOATS else x


def with_axis(x: Tensor) -> Tensor:
    """PyTorch lets a tensor of rank 0 have the axis 0."""
    return x if x.ndim else kiln.reshape(x, (1,))


def per_axis(sizes: Sequence[int]) -> Any:
    """A list of one size stands for every axis."""
    return sizes[0] if len(sizes) == 1 else tuple(sizes) or None


def is_float(x: Any, *_rest: object) -> bool:
    return bool(x.is_floating_point())
