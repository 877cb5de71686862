"""The four float dtypes, their limits, and exact conversion to float64."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from normcheck.reference._foreign import to_numpy

Array = NDArray[Any]

FLOATS: dict[str, np.dtype[Any]] = {
    "float32": np.dtype(np.float32),
    "float16": np.dtype(np.float16),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "float64": np.dtype(np.float64),
}


def is_float(dtype: DTypeLike) -> bool:
    return np.dtype(dtype) in FLOATS.values()


def real_array(value: ArrayLike, name: str) -> Array:
    """`value` as an array of floats, integers or booleans, in native byte order."""
    array = value if type(value) is np.ndarray else to_numpy(value)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if not is_float(array.dtype) and array.dtype.kind not in "biu":
        raise TypeError(
            f"{name} has dtype {array.dtype}; use {', '.join(FLOATS)}, an integer dtype or bool"
        )
    return array


def float_array(value: ArrayLike, name: str) -> Array:
    array = real_array(value, name)
    return array if is_float(array.dtype) else array.astype(np.float64)


def roundoff(dtype: DTypeLike) -> float:
    """The largest relative error of rounding to nearest."""
    return float(ml_dtypes.finfo(dtype).eps) / 2


def largest(dtype: DTypeLike) -> float:
    return float(ml_dtypes.finfo(dtype).max)


def smallest_normal(dtype: DTypeLike) -> float:
    return float(ml_dtypes.finfo(dtype).smallest_normal)


def underflow(dtype: DTypeLike) -> float:
    """The absolute error allowed near zero: hardware flushes subnormals, except in float16."""
    return 2.0**-24 if np.dtype(dtype) == np.float16 else smallest_normal(dtype)


def is_subnormal(x: Array) -> Array:
    """Read from the bits, since under flush-to-zero a subnormal compares equal to 0."""
    magnitude = x.view(f"u{x.itemsize}") & (2 ** (8 * x.itemsize - 1) - 1)
    return np.asarray((magnitude > 0) & (magnitude < 2 ** ml_dtypes.finfo(x.dtype).nmant))


def widen(x: Array) -> Array:
    """`x` as float64, subnormals included even when the process flushes them to zero."""
    with np.errstate(invalid="ignore"):
        wide = x.astype(np.float64, copy=False)
    if x.dtype in (FLOATS["float32"], FLOATS["bfloat16"]) and _flushes_to_zero():
        return np.where(is_subnormal(x), np.ldexp(*_subnormal_parts(x)), wide)
    return wide


def frexp(x: Array) -> tuple[Array, Array]:
    """np.frexp of float64 values, right for subnormals under flush-to-zero too."""
    if not _flushes_to_zero():
        return np.frexp(x)
    subnormal = is_subnormal(x)
    digits, scale = _subnormal_parts(x)
    fraction, exponent = np.frexp(np.where(subnormal, digits, x))
    return fraction, exponent + subnormal * np.int32(scale)


def _subnormal_parts(x: Array) -> tuple[Array, int]:
    """Signed integers and a power of two whose product is `x` wherever `x` is subnormal."""
    info = ml_dtypes.finfo(x.dtype)
    bits = x.view(f"i{x.itemsize}")
    digits = (bits & (2**info.nmant - 1)).astype(np.float64)
    return np.where(bits < 0, -digits, digits), info.minexp - info.nmant


def _flushes_to_zero() -> bool:
    return not np.array(1, np.uint32).view(np.float32).astype(np.float64)
