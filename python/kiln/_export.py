"""Asking an array for its memory through Python's DLPack protocol."""

from typing import Any

from ._errors import ArgumentError


def _capsule(array: Any, stream: int | None) -> object:
    on_stream = {} if stream is None else {"stream": stream}
    try:
        return array.__dlpack__(max_version=(1, 0), copy=False, **on_stream)
    except TypeError:  # a producer from before DLPack 1.0
        return array.__dlpack__(**on_stream)


def export(array: Any, name: str, stream: int | None = None) -> tuple[object, bool]:
    """Returns a capsule, and whether the 16-bit integers in it stand for bfloat16."""
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"argument '{name}' must be an array with __dlpack__, not {type(array).__name__}")
    try:
        return _capsule(array, stream), False
    except BufferError as error:
        # NumPy refuses to export the bfloat16 of ml_dtypes.
        if str(getattr(array, "dtype", "")) == "bfloat16" and hasattr(array, "__array_interface__"):
            return _capsule(array.view("uint16"), stream), True
        raise ArgumentError(f"argument '{name}' cannot be shared without a copy: {error}") from error
