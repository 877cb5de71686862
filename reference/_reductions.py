"""The gold reductions: each turns all elements of an array into one float64."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from normcheck.reference._double_double import DoubleDouble, rounded, sqrt
from normcheck.reference._dtypes import Array, frexp, is_float, real_array, widen
from normcheck.reference._norms import Number, evaluate, scaled_to_one

ALLOWED_REDUCTIONS = ["min", "max", "mean", "std", "variance", "sum", "prod"]
ALLOWED_NORMS = ["l1", "l2"]

_Formula = Callable[[Any, int], Any]


def reduce(x: ArrayLike, name: str, abs: bool = False) -> np.float64:
    """The reduction `name` of all elements of `x`, or of their absolute values."""
    return reduce_tiles(x, name, abs, 1)


def reduce_tiles(x: ArrayLike, name: str, abs: bool, tiles: int) -> np.float64:
    """`reduce` of so many copies of `x`, which are never made."""
    check_name(name)
    array = real_array(x, "x")
    values = widen(array).ravel()
    if abs or name == "l1":
        values = np.abs(values)
    if name == "min":
        return np.float64(values.min(initial=np.inf))
    if name == "max":
        return np.float64(values.max(initial=-np.inf))
    if not values.size:
        return np.float64({"sum": 0, "l1": 0, "l2": 0, "prod": 1}.get(name, np.nan))
    precision = array.dtype if is_float(array.dtype) else values.dtype
    formula = _product if name == "prod" else _scaled(*_FORMULAS[name])
    return np.float64(
        evaluate(lambda number: [formula(values, tiles, number)], precision)[0].item()
    )


def get_numpy_reduction(
    reduction_name: str, numpy_data: ArrayLike, abs: bool = False
) -> np.float64:
    """`reduce`, with the signature that smdebug uses."""
    return reduce(numpy_data, reduction_name, abs)


def get_basic_numpy_reduction(reduction_name: str, numpy_data: ArrayLike) -> np.float64:
    """`reduce` of the signed values, with the signature that smdebug uses."""
    return reduce(numpy_data, reduction_name)


def check_name(name: object) -> None:
    valid = ALLOWED_REDUCTIONS + ALLOWED_NORMS
    if not isinstance(name, str) or name not in valid:
        raise ValueError(f"Invalid reduction type {name!r}; the valid ones are {', '.join(valid)}")


def _variance(x: Any) -> Any:
    d = x - rounded(x)[0]  # Removes the offset without error, however large it is.
    d = d - d.mean(0)
    return (d * d).mean(0)


# Each formula with its degree: scaling x by s scales the result by s^degree.
_FORMULAS: dict[str, tuple[_Formula, int]] = {
    "sum": (lambda x, tiles: x.sum(0) * tiles, 1),
    "l1": (lambda x, tiles: x.sum(0) * tiles, 1),
    "mean": (lambda x, tiles: x.mean(0), 1),
    "l2": (lambda x, tiles: sqrt((x * x).sum(0) * tiles), 1),
    "std": (lambda x, tiles: sqrt(_variance(x)), 1),
    "variance": (lambda x, tiles: _variance(x), 2),
}


def _scaled(formula: _Formula, degree: int) -> Callable[[Array, int, Number], Array]:
    def without_overflow(values: Array, tiles: int, number: Number) -> Array:
        scaled, exponent = scaled_to_one(values)
        return np.asarray(np.ldexp(rounded(formula(number(scaled), tiles)), degree * exponent))

    return without_overflow


def _product(values: Array, tiles: int, number: Number) -> Array:
    """Multiplies the fractions, and adds the exponents as integers."""
    fractions, exponents = frexp(values)
    high, low, of_tile = _multiplied(fractions, np.zeros_like(fractions), number)
    high, _, of_stack = _multiplied(high.repeat(tiles), low.repeat(tiles), number)
    exponent = (int(exponents.sum(dtype=np.int64)) + of_tile) * tiles + of_stack
    return np.asarray(np.ldexp(high, min(max(exponent, -2000), 2000)))


def _multiplied(high: Array, low: Array, number: Number) -> tuple[Array, Array, int]:
    """The product of the fractions high + low, by tree: one such fraction, and its exponent."""
    exponent = 0
    while high.size > 1:
        if high.size % 2:
            high, low = np.append(high, 1.0), np.append(low, 0.0)
        if number is DoubleDouble:
            pairs = DoubleDouble(high[::2], low[::2]) * DoubleDouble(high[1::2], low[1::2])
            high, low = pairs.high, pairs.low
        else:
            high, low = high[::2] * high[1::2], low[::2]
        high, exponents = np.frexp(high)
        low = np.ldexp(low, -exponents)
        exponent += int(exponents.sum(dtype=np.int64))
    return high, low, exponent
