"""The gold LayerNorm and RMSNorm, and their gradients.

Inputs of up to 32 bits are computed in float64, and float64 inputs in double-double.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from normcheck.reference._double_double import DoubleDouble, rounded, sqrt
from normcheck.reference._dtypes import Array, frexp, widen
from normcheck.reference._rows import Axis, Rows

Number = Callable[[Array], Any]  # Turns float64 values into the type to compute in.

_EXPONENT_OF_ZERO = -1100  # Below that of every float64.


def layer_norm(
    x: ArrayLike,
    gamma: ArrayLike | None = None,
    beta: ArrayLike | None = None,
    epsilon: float = 1e-5,
    axis: Axis = -1,
) -> Array:
    """(x - mean) / sqrt(variance + epsilon) * gamma + beta over `axis`, as float64."""
    rows = Rows(x, gamma, beta, epsilon, axis)
    return rows.like_x(forward(rows, centre=True))


def layer_norm_grad(
    dy: ArrayLike,
    x: ArrayLike,
    gamma: ArrayLike | None = None,
    epsilon: float = 1e-5,
    axis: Axis = -1,
) -> tuple[Array, Array, Array]:
    """dx, dgamma and dbeta of `layer_norm`, as float64. An absent gamma counts as ones."""
    rows = Rows(x, gamma, None, epsilon, axis, dy)
    dx, dgamma, dbeta = backward(rows, centre=True)
    return rows.like_x(dx), rows.like_gamma(dgamma), rows.like_gamma(dbeta)


def rms_norm(
    x: ArrayLike, gamma: ArrayLike | None = None, epsilon: float = 1e-6, axis: Axis = -1
) -> Array:
    """x / sqrt(mean(x^2) + epsilon) * gamma over `axis`, as float64."""
    rows = Rows(x, gamma, None, epsilon, axis)
    return rows.like_x(forward(rows, centre=False))


def rms_norm_grad(
    dy: ArrayLike,
    x: ArrayLike,
    gamma: ArrayLike | None = None,
    epsilon: float = 1e-6,
    axis: Axis = -1,
) -> tuple[Array, Array]:
    """dx and dgamma of `rms_norm`, as float64. An absent gamma counts as ones."""
    rows = Rows(x, gamma, None, epsilon, axis, dy)
    dx, dgamma, _ = backward(rows, centre=False)
    return rows.like_x(dx), rows.like_gamma(dgamma)


class Normalised(NamedTuple):
    """h = (x - mean) r, and r = 1 / sqrt(variance + epsilon) as r_fraction * 2^r_exponent."""

    h: Any
    r_fraction: Any
    r_exponent: Any


def normalise(x: Array, epsilon: float, centre: bool, number: Number = np.asarray) -> Normalised:
    # Squares of narrower floats always fit float64. Float64 rows are first scaled to about 1.
    exponent: Any = 0
    epsilon_exponent = (np.frexp(epsilon)[1] + 1) // 2 if epsilon else _EXPONENT_OF_ZERO
    x, needs_scaling = widen(x), x.dtype == np.float64
    if needs_scaling:
        x, exponent = scaled_to_one(x, epsilon_exponent)

    d = number(x)
    if centre:
        d = d - x[:, :1]  # Removes the offset without error, however large it is.
        d = d - row_mean(d)
    variance = row_mean(d * d)
    if needs_scaling:
        # A constant row has only epsilon under the root, which must then not be scaled away.
        exponent = np.where(rounded(variance) == 0, np.int32(epsilon_exponent), exponent)
    r = 1 / sqrt(variance + np.ldexp(epsilon, -2 * exponent))
    return Normalised(d * r, r, -exponent)


def scaled_to_one(x: Array, least_exponent: int = _EXPONENT_OF_ZERO) -> tuple[Array, Array]:
    """Float64 rows divided by a power of two that brings them below 1, and its exponent."""
    fraction, exponents = frexp(x)
    counts = np.isfinite(fraction) & (fraction != 0)
    exponent = exponents.max(-1, keepdims=True, where=counts, initial=least_exponent)
    return np.ldexp(fraction, exponents - exponent), exponent


def row_mean(matrix: Any) -> Any:
    return matrix.mean(-1, keepdims=True)


def forward(rows: Rows, centre: bool) -> Array:
    gamma = 1.0 if rows.gamma is None else widen(rows.gamma)
    beta = 0.0 if rows.beta is None else widen(rows.beta)

    def formula(number: Number) -> list[Array]:
        y = np.empty(rows.x.shape)
        for block in rows.blocks():
            h = normalise(rows.x[block], rows.epsilon, centre, number).h
            y[block] = rounded(h * gamma + beta)
        return [y]

    return evaluate(formula, rows.x.dtype)[0]


def backward(rows: Rows, centre: bool) -> list[Array]:
    gamma = 1.0 if rows.gamma is None else widen(rows.gamma)

    def formula(number: Number) -> list[Array]:
        dx = np.empty(rows.dy.shape)
        dgamma, dbeta = number(np.zeros(rows.width)), number(np.zeros(rows.width))
        for block in rows.blocks():
            h, r, r_exponent = normalise(rows.x[block], rows.epsilon, centre, number)
            dy = number(widen(rows.dy[block]))
            w = dy * gamma
            projected = w - h * row_mean(w * h)
            if centre:
                projected = projected - row_mean(w)
                dbeta = dbeta + dy.sum(0)
            dx[block] = times_power_of_two(rounded(r * projected), r_exponent)
            dgamma = dgamma + (dy * h).sum(0)
        return [dx, rounded(dgamma), rounded(dbeta)]

    return evaluate(formula, rows.x.dtype)


def times_power_of_two(values: Array, exponent: Any) -> Array:
    return np.ldexp(values, exponent) if np.any(exponent) else values


@np.errstate(all="ignore")
def evaluate(formula: Callable[[Number], list[Array]], dtype: np.dtype[Any]) -> list[Array]:
    """Runs `formula` in enough precision for inputs of `dtype`."""
    if dtype != np.float64:
        return formula(np.asarray)
    precise = formula(DoubleDouble)
    if not any(np.isnan(values).any() for values in precise):
        return precise
    # Double-double turns each infinity into NaN; float64 follows the IEEE rules.
    plain = formula(np.asarray)
    return [np.where(np.isnan(a), b, a) for a, b in zip(precise, plain, strict=True)]
