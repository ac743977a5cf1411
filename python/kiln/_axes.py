"""Checking axes, for the ops that are composed in Python. The library checks those of its own ops."""

import operator
from collections.abc import Sequence

from ._errors import ArgumentError, LimitError
from ._numbers import MAX_RANK
from ._tensor import Integers, listed


class AxisError(ArgumentError, IndexError):
    """An axis is out of range, for which Kiln raises an ArgumentError and the array API an IndexError."""


def integer(op: str, name: str, value: int) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{op}() takes an integer for {name}, not {type(value)}")
    return operator.index(value)


def count(op: str, name: str, value: int) -> int:
    """An integer that is not negative."""
    if integer(op, name, value) < 0:
        raise ArgumentError(f"{op}: {name} must not be negative, but is {value}")
    return operator.index(value)


def check_result_rank(op: str, rank: int) -> None:
    if rank > MAX_RANK:
        raise LimitError(f"{op}: the result's rank of {rank} is past the limit of {MAX_RANK}")


def from_start(op: str, axis: int, rank: int) -> int:
    """A negative axis counts from the end."""
    if not -rank <= integer(op, "an axis", axis) < rank:
        raise AxisError(f"{op}: axis {axis} is out of range for a rank of {rank}")
    return operator.index(axis) % rank


def distinct(op: str, axes: Integers, rank: int) -> list[int]:
    """One axis or several, counted from the start. None may repeat."""
    found = [from_start(op, axis, rank) for axis in listed(axes)]
    if len(set(found)) < len(found):
        raise ArgumentError(f"{op}: an axis repeats in {axes}")
    return found


def broadcast(op: str, shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
    """The shape that these broadcast to."""
    common = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, -len(shape)):
            if count(op, "a size", size) == 1:
                continue
            if common[axis] not in (1, size):
                raise ArgumentError(
                    f"{op}: the shapes {list(shapes)} do not broadcast together: "
                    f"axis {axis} has the sizes {common[axis]} and {size}"
                )
            common[axis] = operator.index(size)
    return tuple(common)
