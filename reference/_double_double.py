"""Arrays of about 100-bit numbers, each the unevaluated sum of two float64 values.

The gold for float64 inputs needs more than 53 bits, and `longdouble` has no more on some
platforms. The class mirrors the few ndarray operations that the gold uses, so that one formula
serves both. Non-finite values turn into NaN.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from normcheck.reference._dtypes import Array

_TOP_26_BITS = np.uint64(2**64 - 2**27)


class DoubleDouble:
    __array_ufunc__ = None  # Makes `ndarray * DoubleDouble` defer to this class.

    def __init__(self, high: Any, low: Any = 0.0) -> None:
        self.high: Array = np.asarray(high, np.float64)
        self.low = low

    def __neg__(self) -> DoubleDouble:
        return DoubleDouble(-self.high, -self.low)

    def __add__(self, other: Any) -> DoubleDouble:
        other = _lift(other)
        total, error = _two_sum(self.high, other.high)
        return _renormalise(total, error + (self.low + other.low))

    def __sub__(self, other: Any) -> DoubleDouble:
        return self + -_lift(other)

    def __mul__(self, other: Any) -> DoubleDouble:
        other = _lift(other)
        product, error = _two_product(self.high, other.high)
        return _renormalise(product, error + (self.high * other.low + self.low * other.high))

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> DoubleDouble:
        other = _lift(other)
        quotient = self.high / other.high
        return _renormalise(quotient, (self - other * quotient).high / other.high)

    def __rtruediv__(self, other: Any) -> DoubleDouble:
        return _lift(other) / self

    def sqrt(self) -> DoubleDouble:
        root = np.sqrt(self.high)
        residual = (self - DoubleDouble(root) * root).high
        return _renormalise(root, np.where(root > 0, residual / (2 * root), 0.0))

    def sum(self, axis: int, keepdims: bool = False) -> DoubleDouble:
        # Adding and removing a large power of two rounds each term to a grid on which every
        # partial sum is exact. What is left over is too small for its own rounding to matter.
        peak = np.abs(self.high).max(axis, keepdims=True, initial=0.0)
        anchor = np.ldexp(2.0, np.frexp(peak * self.high.shape[axis])[1])
        coarse = (self.high + anchor) - anchor
        rest = (self.high - coarse) + self.low
        return DoubleDouble(
            *_two_sum(coarse.sum(axis, keepdims=keepdims), rest.sum(axis, keepdims=keepdims))
        )

    def mean(self, axis: int, keepdims: bool = False) -> DoubleDouble:
        return self.sum(axis, keepdims) / self.high.shape[axis]


def sqrt(value: Any) -> Any:
    return value.sqrt() if isinstance(value, DoubleDouble) else np.sqrt(value)


def rounded(value: Any) -> Array:
    """The nearest float64 values."""
    return value.high if isinstance(value, DoubleDouble) else np.asarray(value)


def _lift(value: Any) -> DoubleDouble:
    return value if isinstance(value, DoubleDouble) else DoubleDouble(value)


def _renormalise(high: Array, low: Array) -> DoubleDouble:
    total = high + low
    return DoubleDouble(total, low - (total - high))


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def _two_product(a: Array, b: Array) -> tuple[Array, Array]:
    (a1, a2), (b1, b2) = _halves(a), _halves(b)
    product = a * b
    return product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2


def _halves(a: Array) -> tuple[Array, Array]:
    # A mask splits values near the top of the range, where Dekker's multiplication overflows.
    top = (a.view(np.uint64) & _TOP_26_BITS).view(np.float64)
    return top, a - top
