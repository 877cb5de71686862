"""Error bounds for LayerNorm and RMSNorm. docs/bounds.md derives them, in the same notation."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from normcheck.reference import _domain, _dtypes, _norms
from normcheck.reference._dtypes import Array, widen
from normcheck.reference._expected import Arithmetic, Expected
from normcheck.reference._norms import row_mean
from normcheck.reference._rows import Axis, Rows

_ILL_CONDITIONED = "the offset of a row is too large for its spread"


def expect_layer_norm(
    x: ArrayLike,
    gamma: ArrayLike | None = None,
    beta: ArrayLike | None = None,
    epsilon: float = 1e-5,
    axis: Axis = -1,
    *,
    level: str = "standard",
) -> Expected:
    """The gold y of `layer_norm`, with its bounds for a result in the dtype of `x`."""
    return expect_forward(Rows(x, gamma, beta, epsilon, axis), True, level)


def expect_layer_norm_grad(
    dy: ArrayLike,
    x: ArrayLike,
    gamma: ArrayLike | None = None,
    epsilon: float = 1e-5,
    axis: Axis = -1,
    *,
    level: str = "standard",
) -> tuple[Expected, Expected, Expected]:
    """The gold dx, dgamma and dbeta of `layer_norm`, with their bounds."""
    return expect_backward(Rows(x, gamma, None, epsilon, axis, dy), True, level)


def expect_rms_norm(
    x: ArrayLike,
    gamma: ArrayLike | None = None,
    epsilon: float = 1e-6,
    axis: Axis = -1,
    *,
    level: str = "standard",
) -> Expected:
    """The gold y of `rms_norm`, with its bounds for a result in the dtype of `x`."""
    return expect_forward(Rows(x, gamma, None, epsilon, axis), False, level)


def expect_rms_norm_grad(
    dy: ArrayLike,
    x: ArrayLike,
    gamma: ArrayLike | None = None,
    epsilon: float = 1e-6,
    axis: Axis = -1,
    *,
    level: str = "standard",
) -> tuple[Expected, Expected]:
    """The gold dx and dgamma of `rms_norm`, with their bounds."""
    return expect_backward(Rows(x, gamma, None, epsilon, axis, dy), False, level)[:2]


class _Block(NamedTuple):
    rows: slice
    h: Array
    eh: Array
    c_row: Array  # c(n) (1 + K), plus the effect of rounding epsilon
    r_fraction: Array
    r_exponent: Any


class _Conditioning:
    """Walks over the rows for their error in h, and notes r and K of each on the way."""

    def __init__(self, rows: Rows, centre: bool, level: str, noise: bool) -> None:
        self._rows, self._centre = rows, centre
        self.arithmetic = Arithmetic(level, rows.x.dtype == np.float64, noise)
        self.r = np.zeros((rows.count, 1))
        self.k = np.zeros((rows.count, 1))

    def blocks(self) -> Iterator[_Block]:
        rows, arithmetic = self._rows, self.arithmetic
        for block in rows.blocks():
            h, r_fraction, r_exponent = _norms.normalise(rows.x[block], rows.epsilon, self._centre)
            r = self.r[block] = np.ldexp(r_fraction, r_exponent)
            if not arithmetic.strict:
                k = r * np.sqrt(row_mean(np.square(widen(rows.x[block]))))
                self.k[block] = np.where(np.isfinite(k), k, 0.0)
            c_row = arithmetic.c(rows.width) * (1 + self.k[block])
            if arithmetic.float64 and not arithmetic.strict and rows.epsilon:
                c_row = c_row + abs(float(np.float32(rows.epsilon)) - rows.epsilon) * r * r
            yield _Block(block, h, c_row * (1 + np.abs(h)), c_row, r_fraction, r_exponent)

    @property
    def largest_k(self) -> float:
        return float(self.k.max(initial=0))

    @property
    def caveat(self) -> str:
        return _domain.wide_row_caveat(self._rows.width, self.largest_k, self.arithmetic)

    def ill_conditioned(self) -> Array:
        # RMSNorm subtracts nothing, so no offset can make it ill-conditioned.
        return self._centre & (self.arithmetic.c(self._rows.width) * self.k > _domain.LARGEST_CK)

    def exclusions(self, largest_x: float) -> _domain.Exclusions:
        strict = self.arithmetic.strict
        return _domain.exclusions(self._rows, self.r, self._centre, strict, largest_x)


@np.errstate(all="ignore")
def expect_forward(rows: Rows, centre: bool, level: str, noise: bool = False) -> Expected:
    """`noise` selects the tighter c(k), which holds only for independent random data."""
    conditioning = _Conditioning(rows, centre, level, noise)
    arithmetic, dtype = conditioning.arithmetic, rows.x.dtype
    gamma, beta = _magnitudes(rows.gamma, 1.0), _magnitudes(rows.beta, 0.0)
    e = arithmetic.output_roundings * _dtypes.roundoff(dtype)

    y = _norms.forward(rows, centre)
    bound = np.empty_like(y)
    floor = 4 * arithmetic.u * beta + _dtypes.underflow(dtype)
    for block in conditioning.blocks():
        eh = block.eh if arithmetic.strict else block.eh + e * np.abs(block.h)
        bound[block.rows] = gamma * eh + e * np.abs(y[block.rows]) + floor

    excluded = conditioning.exclusions(_domain.LARGEST_X)
    finite_only = conditioning.ill_conditioned()
    caveat = _ILL_CONDITIONED if finite_only.any() else conditioning.caveat
    return Expected(
        gold=rows.like_x(y),
        bound=rows.like_x(bound),
        judged=rows.like_x(~excluded.rows),
        finite_only=rows.like_x(finite_only & np.isfinite(gamma + beta)),
        tainted=rows.like_x(_non_finite_rows(rows.x) | ~np.isfinite(gamma + beta)),
        largest=_dtypes.largest(dtype),
        reason="; ".join(filter(None, [*excluded.reasons, caveat])),
    )


@np.errstate(all="ignore")
def expect_backward(
    rows: Rows, centre: bool, level: str, noise: bool = False, tiles: int = 1
) -> tuple[Expected, Expected, Expected]:
    """With `tiles`, dgamma and dbeta are those of the rows repeated so many times."""
    conditioning = _Conditioning(rows, centre, level, noise)
    arithmetic, dtype = conditioning.arithmetic, rows.x.dtype
    gamma = np.ones(1) if rows.gamma is None else widen(rows.gamma)
    rounds_to_16_bits = dtype.itemsize == 2 and not arithmetic.strict
    uh = 2 * _dtypes.roundoff(dtype) * rounds_to_16_bits
    # Below its smallest normal number, float16 rounds by a fixed step instead of a share.
    step = 2.0**-25 * (rounds_to_16_bits and dtype == np.float16)
    c_rows = arithmetic.c(rows.count * tiles)

    dx, dgamma, dbeta = _norms.backward(rows, centre)
    dx_bound = np.empty_like(dx)
    dgamma_bound, dbeta_bound = np.full(rows.width, step * rows.count), np.zeros(rows.width)
    w_peak = np.zeros((rows.count, 1))
    for block in conditioning.blocks():
        dy = widen(rows.dy[block.rows])
        w = dy * gamma
        a = np.abs(row_mean(w * block.h))
        dy, w, h, eh = np.abs(dy), np.abs(w), np.abs(block.h), block.eh
        ew = (block.c_row + uh) * w + step
        inner = ew + centre * row_mean(ew) + h * row_mean(ew * h + w * eh) + eh * a
        dx_bound[block.rows] = _norms.times_power_of_two(block.r_fraction * inner, block.r_exponent)
        dgamma_bound += (dy * (eh + (c_rows + uh) * h)).sum(0)
        dbeta_bound += c_rows * dy.sum(0)
        w_peak[block.rows] = _domain.row_peaks(w)

    for column_sum in (dgamma, dbeta, dgamma_bound, dbeta_bound):
        column_sum *= tiles

    excluded = conditioning.exclusions(_domain.LARGEST_X_FOR_GRADIENTS)
    excluded.add(conditioning.ill_conditioned(), _ILL_CONDITIONED)
    dy_out_of_scale = _domain.is_out_of_scale(rows.dy)
    excluded.add(dy_out_of_scale, "the scale of dy is outside 1e-4 to 1e4")
    dgamma_judged = not excluded.rows.any()
    excluded.add((w_peak > 0) & (w_peak < 1e-20), "a row of dy * gamma is below 1e-20")
    if rounds_to_16_bits:
        excluded.add(w_peak > _dtypes.largest(dtype), f"dy * gamma overflows {dtype}")

    def expected(gold: Array, bound: Array, judged: Any, tainted: Any, caveat: str) -> Expected:
        is_sum = gold.ndim == 1
        shaped = rows.like_gamma if is_sum else rows.like_x
        own_dtype = rows.gamma.dtype if is_sum and rows.gamma is not None else dtype
        e = arithmetic.output_roundings * _dtypes.roundoff(own_dtype)
        # Clipping keeps the bound of a value beyond float64 finite, so that it still binds.
        size = np.minimum(np.abs(gold), _dtypes.largest(np.float64))
        bound = bound + e * size + _dtypes.underflow(own_dtype)
        if is_sum:
            caveat = caveat or _domain.long_sum_caveat(gold, bound, rows.count * tiles, arithmetic)
        return Expected(
            gold=shaped(gold),
            bound=shaped(bound),
            judged=shaped(np.asarray(judged)),
            finite_only=shaped(np.asarray(False)),
            tainted=shaped(np.asarray(tainted)),
            largest=_dtypes.largest(own_dtype),
            reason=caveat if np.all(judged) else "; ".join(excluded.reasons),
        )

    bad_x, bad_dy = _non_finite_rows(rows.x), ~np.isfinite(rows.dy)
    bad_rows = bad_x | bad_dy.any(-1, keepdims=True) | ~np.isfinite(gamma).all()
    bad_columns, of_h = bad_dy.any(0), conditioning.caveat
    of_dgamma = of_h or _domain.offset_caveat(dgamma, dgamma_bound, conditioning.largest_k)
    return (
        expected(dx, dx_bound, ~excluded.rows, bad_rows, of_h),
        expected(dgamma, dgamma_bound, dgamma_judged, bad_columns | bad_x.any(), of_dgamma),
        expected(dbeta, dbeta_bound, not dy_out_of_scale, bad_columns, ""),
    )


def _magnitudes(parameter: Array | None, absent: float) -> Array:
    return np.full(1, absent) if parameter is None else np.abs(widen(parameter))


def _non_finite_rows(matrix: Array) -> Array:
    return np.asarray(~np.isfinite(matrix).all(-1, keepdims=True))
