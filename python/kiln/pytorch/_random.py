"""ATen's ops that draw random numbers. One that names a generator stays PyTorch's."""

from collections.abc import Callable
from typing import Any

import kiln
from kiln import DType, Tensor

from ._lowering import Expected, lowers, tensor_of, widened

# Kiln takes the bounds of random integers as floats.
_MAX_BOUND = 2**53


def _draws(names: str, ignores: str = "") -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return lowers(
        names,
        applies=lambda *_, generator=None, **_options: generator is None,
        ignores=ignores,
        is_random=True,
    )


def _wide(out: Expected) -> dict[str, Any]:
    """Where and in which type to draw the numbers from which a result is computed."""
    return {"dtype": DType.float64 if out.dtype is DType.float64 else DType.float32, "device": out.device}


@_draws("rand rand_like uniform", ignores="self")
def _uniform(out: Expected, _shape: object, low: float = 0, high: float = 1, **_options: object) -> Tensor:
    if low == high:
        return tensor_of(low, out.dtype, out.device)
    return kiln.uniform(out.shape, low, high, dtype=out.dtype, device=out.device)


@_draws("randn randn_like normal_functional", ignores="self")
def _randn(out: Expected, _shape: object, mean: float = 0, std: float = 1, **_options: object) -> Tensor:
    return kiln.normal(out.shape, mean, std, dtype=out.dtype, device=out.device)


@_draws("normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor normal.float_float")
def _normal(out: Expected, mean: Any, std: Any = 1, *_shape: object, **_options: object) -> Tensor:
    return kiln.fma(kiln.normal(out.shape, **_wide(out)), std, mean)


@_draws("exponential", ignores="self")
def _exponential(out: Expected, _like: None, rate: float = 1, **_options: object) -> Tensor:
    """The result is never 0, since samplers divide by it."""
    draws = -kiln.log1p(-kiln.uniform(out.shape, **_wide(out))) / rate
    return kiln.maximum(draws, kiln.finfo(out.dtype).smallest_normal)


def _has_exact_bounds(*arguments: object, **_options: object) -> bool:
    return all(abs(bound) <= _MAX_BOUND for bound in arguments if isinstance(bound, int))


@lowers(
    "randint randint.low randint_like randint_like.low_dtype",
    applies=_has_exact_bounds, ignores="self size", is_random=True,
)  # fmt: skip
def _randint(out: Expected, *arguments: int | None, **_options: object) -> Tensor:
    *_, low, high = 0, *(bound for bound in arguments if bound is not None)
    return kiln.uniform(out.shape, low, high, dtype=DType.int64, device=out.device)


@_draws("randperm")
def _randperm(out: Expected, count: int, **_options: object) -> Tensor:
    return kiln.argsort(kiln.uniform(count, 0, _MAX_BOUND, dtype=DType.int64, device=out.device))


@_draws("bernoulli.p bernoulli.Tensor", ignores="self")
def _bernoulli(out: Expected, _like: None, p: Any, **_options: object) -> Tensor:
    if isinstance(p, Tensor):
        return kiln.uniform(out.shape, **_wide(out)) < p
    return kiln.bernoulli(out.shape, p, dtype=out.dtype, device=out.device)


@_draws("multinomial")
def _multinomial(out: Expected, x: Tensor, count: int, replaces: bool = False, **_options: object) -> Tensor:
    return kiln.multinomial(x, count, replaces)


@_draws("native_dropout")
def _dropout(out: Expected, x: Tensor, p: float, is_training: bool | None) -> tuple[Tensor, Tensor]:
    if is_training is False:
        return x, tensor_of(True, DType.bool, out.device)
    kept = kiln.bernoulli(out.shape, 1 - p, dtype=DType.bool, device=out.device)
    return widened(x) * kept * (1 / (1 - p) if p < 1 else 0), kept
