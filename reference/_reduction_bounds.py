"""Error bounds for the reductions. docs/bounds.md derives them, in the same notation."""

import math

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from normcheck.reference import _domain, _dtypes
from normcheck.reference._dtypes import Array, is_float, widen
from normcheck.reference._expected import Arithmetic, Expected
from normcheck.reference._norms import scaled_to_one
from normcheck.reference._reductions import reduce_tiles


def expect_reduce(
    x: ArrayLike,
    name: str,
    abs: bool = False,
    *,
    level: str = "standard",
    dtype: DTypeLike = np.float64,
) -> Expected:
    """The gold value of `reduce`, with its bound for a result that is returned as `dtype`."""
    return expect_reduce_tiles(x, name, abs, level, dtype, 1)


@np.errstate(all="ignore")
def expect_reduce_tiles(
    x: ArrayLike, name: str, abs: bool, level: str, dtype: DTypeLike, tiles: int
) -> Expected:
    """`expect_reduce` of so many copies of `x`, which are never made."""
    x = _dtypes.real_array(x, "x")
    gold = reduce_tiles(x, name, abs, tiles)
    wide_integers = not is_float(x.dtype) and x.itemsize >= 4
    arithmetic = Arithmetic(level, x.dtype == np.float64 or (wide_integers and level == "strict"))
    accumulator = np.float64 if arithmetic.float64 else np.float32
    values = widen(x).ravel()
    finite = (np.abs(values) if abs else values)[np.isfinite(values)]

    bound = _dtypes.underflow(accumulator)
    largest = _dtypes.largest(accumulator)
    if is_float(dtype):
        bound = max(bound, _dtypes.underflow(dtype))
        largest = min(largest, _dtypes.largest(dtype))
    size = min(np.abs(gold), _dtypes.largest(np.float64)) if not np.isnan(gold) else 0.0
    if name in ("min", "max"):
        # Selecting rounds nothing. Only an integer may have been rounded, by its widening.
        bound += 0.0 if is_float(x.dtype) else arithmetic.u * size
    elif finite.size:
        is_rounded = not is_float(x.dtype) and np.abs(finite).max() >= 2**53
        bound += _arithmetic_error(finite, tiles, name, size, arithmetic, is_rounded)
    if is_float(dtype) and not (name in ("min", "max") and is_float(x.dtype)):
        bound += arithmetic.output_roundings * _dtypes.roundoff(dtype) * size

    reason = _beyond_domain(x, finite, tiles, name, arithmetic)
    if name == "prod" and np.dtype(dtype) in (np.int64, np.uint64) and size > np.iinfo(dtype).max:
        reason = "the product does not fit the integer that it is returned in"
    if not np.isfinite(gold) and (finite.size < values.size or not values.size):
        # NaN must come out as NaN, and an infinity as that infinity. A kernel that carries a
        # running mean or a compensation meets inf - inf on the way, so its NaN passes too.
        bound, largest = 0.0, math.inf
        lenient = not arithmetic.strict and values.size and name not in ("min", "max")
        tainted = bool(np.isnan(gold) or lenient)
    else:
        tainted = False
    return _ExpectedScalar(
        gold=np.asarray(gold),
        bound=np.asarray(bound),
        judged=np.asarray(not reason),
        finite_only=np.asarray(False),
        tainted=np.asarray(tainted),
        largest=largest,
        reason=reason or _domain.long_sum_caveat(gold, bound, x.size * tiles, arithmetic),
    )


class _ExpectedScalar(Expected):
    """Unlike a norm's row, a reduction must tell NaN from infinity, and +inf from -inf."""

    def _with_non_finite_values(self, got: Array) -> Array:
        if self.largest < math.inf:
            return super()._with_non_finite_values(got)
        return np.where((got == self.gold) | (self.tainted & np.isnan(got)), 0.0, np.inf)


def _arithmetic_error(
    values: Array, tiles: int, name: str, size: float, arithmetic: Arithmetic, is_rounded: bool
) -> float:
    """`is_rounded`: the values are integers rounded to float64, which a kernel need not do."""
    n = values.size * tiles
    c = arithmetic.c(n)
    if name == "prod":
        rounding = np.count_nonzero(np.abs(values) != 1) * tiles
        return float(np.expm1((8 + rounding) * arithmetic.u) * size)
    if name in ("l1", "l2"):
        return c * size
    scaled, exponent = scaled_to_one(values)
    if name in ("sum", "mean"):
        total = c * np.abs(scaled).sum() * tiles
        return float(np.ldexp(total if name == "sum" else total / n, exponent[0]))
    std = (scaled - scaled[0]).std()
    of_offset = arithmetic.u * is_rounded if arithmetic.strict else c
    std_error = c * std + of_offset * np.sqrt(np.mean(scaled**2))
    if name == "std":
        return float(np.ldexp(std_error, exponent[0]))
    return float(np.ldexp(std_error * (2 * std + std_error), 2 * exponent[0]))


def _beyond_domain(x: Array, finite: Array, tiles: int, name: str, arithmetic: Arithmetic) -> str:
    sizes = np.abs(finite[finite != 0])
    if name in ("min", "max") or not sizes.size:
        return ""
    flushable = is_float(x.dtype) and x.dtype != np.float16 and _dtypes.is_subnormal(x).any()
    # Flushing changes a product at will, and a sum by the smallest normal number a term.
    if flushable and (name == "prod" or sizes.max() < 1e18 * _dtypes.smallest_normal(x.dtype)):
        return "x is subnormal"
    if arithmetic.strict:
        return ""
    if name == "prod":
        digits = np.log10(sizes)
        in_range = max(digits[digits > 0].sum(), -digits[digits < 0].sum()) * tiles <= 30
        return "" if in_range else "a partial product can lie outside 1e-30 to 1e30"
    squares = name in ("std", "variance", "l2")
    if sizes.max() > _domain.LARGEST_X and (squares or is_float(x.dtype)):
        return f"|x| is above {_domain.LARGEST_X:g}"
    if sizes.max() < 1 / _domain.LARGEST_R:
        return "|x| is below 1e-12"
    if name in ("std", "variance") and 0 < (finite - finite[0]).std() < 1 / _domain.LARGEST_R:
        return "the spread of x is below 1e-12"
    return ""
