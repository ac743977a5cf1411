"""The element types."""

import builtins
import enum

__all__ = [
    "DType",
    "bfloat16",
    "bool",
    "float8_e4m3fn",
    "float8_e5m2",
    "float16",
    "float32",
    "float64",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]  # fmt: skip


class DType(enum.Enum):
    """An element type, under the array API's name. It is no number, so it cannot be mistaken for one."""

    bool = 1
    int8 = 2
    int16 = 3
    int32 = 4
    int64 = 5
    uint8 = 6
    uint16 = 7
    uint32 = 8
    uint64 = 9
    float16 = 10
    bfloat16 = 11
    float32 = 12
    float64 = 13
    float8_e4m3fn = 17
    float8_e5m2 = 18

    def __init__(self, code: int) -> None:
        self._code = code  # its kiln_type, which is much quicker to read than `value`

    def __repr__(self) -> str:
        return f"kiln.{self.name}"

    __str__ = __repr__

    @property
    def itemsize(self) -> int:
        """In bytes."""
        return 1 if self is DType.bool else int(self.name.lstrip("bfloatuin").partition("_")[0]) // 8

    @property
    def is_floating_point(self) -> builtins.bool:
        return self._code >= DType.float16._code


bool = DType.bool
int8, int16, int32, int64 = DType.int8, DType.int16, DType.int32, DType.int64
uint8, uint16, uint32, uint64 = DType.uint8, DType.uint16, DType.uint32, DType.uint64
float16, bfloat16, float32, float64 = DType.float16, DType.bfloat16, DType.float32, DType.float64
float8_e4m3fn, float8_e5m2 = DType.float8_e4m3fn, DType.float8_e5m2

ML_DTYPES = frozenset({bfloat16, float8_e4m3fn, float8_e5m2})
"""NumPy has these only through the package ml_dtypes."""

NARROW_FLOATS = ML_DTYPES | {float16}
"""Their arithmetic is done in float32."""


def checked(dtype: object) -> DType:
    if not isinstance(dtype, DType):
        raise TypeError(f"expected a type such as kiln.float32, not {dtype!r}")
    return dtype
