"""Inputs for the reductions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from normcheck.reference import _dtypes
from normcheck.reference._dtypes import FLOATS, Array
from normcheck.suites._call import Call

Kind = Callable[[Generator, int, np.dtype[Any]], Array]


def _edges(random: Generator, size: int, dtype: np.dtype[Any]) -> Array:
    """The extremes, and much of the sum, lie in the first and last few elements."""
    values = random.standard_normal(size) / size
    values[-2:] = [-9, 20][-size:]
    values[:1] = 5
    return values


def _factors(random: Generator, size: int, dtype: np.dtype[Any]) -> Array:
    """Mostly 1 and -1, so that no partial product can overflow."""
    values = random.choice([-1.0, 1.0], size)
    places = np.r_[random.integers(size, size=30), 0, size - 1]
    values[places] *= 2 ** random.uniform(-1, 1, places.size)
    return values


def _offset(random: Generator, size: int, dtype: np.dtype[Any]) -> Array:
    return random.standard_normal(size) + min(
        0.1 / _dtypes.roundoff(dtype), 3e4 ** (dtype.itemsize / 4)
    )


def _there_and_back(random: Generator, size: int, dtype: np.dtype[Any]) -> Array:
    """Any run of these overflows or underflows, while their product is near 1."""
    top = math.sqrt(_dtypes.largest(dtype)) / 2
    values = _factors(random, size, dtype)
    half = min(size // 2, 64)
    values[:half] *= 2 ** math.floor(math.log2(top))
    values[size - half :] /= 2 ** math.floor(math.log2(top))
    return values


def _cancelling(random: Generator, size: int, dtype: np.dtype[Any]) -> Array:
    sizes = random.uniform(0.5, 0.9, size // 2) * _dtypes.largest(dtype)
    return np.r_[sizes, -sizes, np.ones(size % 2)]


def _swamped(random: Generator, size: int, dtype: np.dtype[Any]) -> Array:
    return np.r_[1.0, np.full(size - 1, 0.99 * _dtypes.roundoff(dtype))]


def _ending_in(first: float, last: float) -> Kind:
    def kind(random: Generator, size: int, dtype: np.dtype[Any]) -> Array:
        values = _factors(random, size, dtype)
        values[[0, -1]] = first, last
        return values

    return kind


KINDS: dict[str, Kind] = {
    "noise": lambda random, size, dtype: random.standard_normal(size) + 0.3,
    "drifting": lambda random, size, dtype: random.standard_normal(size) + np.linspace(-2, 6, size),
    "edges": _edges,
    "reversed-edges": lambda random, size, dtype: -_edges(random, size, dtype),
    "negative": lambda random, size, dtype: -1 - random.random(size),
    "positive": lambda random, size, dtype: 1 + random.random(size),
    "constant": lambda random, size, dtype: np.full(size, 0.1),
    "offset": _offset,
    "big": lambda r, size, dtype: r.uniform(-0.5, 1, size) * (6e4 if dtype == np.float16 else 1e14),
    "small": lambda r, size, dtype: (
        r.uniform(-1, 2, size) * (1e-3 if dtype == np.float16 else 1e-10)
    ),
    "factors": _factors,
    "zero-factor": lambda r, size, dtype: _factors(r, size, dtype) * (np.arange(size) != size // 2),
    "largest": lambda r, size, dtype: r.uniform(0.5, 1, size) * _dtypes.largest(dtype),
    "root-largest": lambda r, size, dtype: r.uniform(-1, 1, size) * _dtypes.largest(dtype) ** 0.5,
    "smallest": lambda r, size, dtype: r.uniform(1, 999, size) * _dtypes.smallest_normal(dtype),
    "few-steps": lambda r, size, dtype: (
        1.5 + r.integers(3, size=size) * 2 * _dtypes.roundoff(dtype)
    ),
    "cancelling": _cancelling,
    "swamped": _swamped,
    "there-and-back": _there_and_back,
    # Compared as an integer, as in a float's atomic min or max, -0 is the least of all numbers.
    "minus-zero-on-top": lambda r, size, dtype: (-1 - r.random(size)) * (np.arange(size) > 0),
    "minus-zeros": lambda random, size, dtype: -7.0 * (np.arange(size) == size - 1),
    "all-infinite": lambda random, size, dtype: np.full(size, np.inf),
    "all-minus-infinite": lambda random, size, dtype: np.full(size, -np.inf),
    "two-infinities": _ending_in(np.inf, np.inf),
    "opposite-infinities": _ending_in(np.inf, -np.inf),
    "zero-and-infinity": _ending_in(0, np.inf),
    "zero-and-nan": _ending_in(0, np.nan),
}


def _integers(random: Generator, size: int, dtype: np.dtype[Any], kind: str) -> Array:
    if dtype.kind == "b":
        return np.asarray(random.random(size) < (2 if kind == "factors" else 0.8))
    info = np.iinfo(dtype)
    if kind in ("factors", "many-factors"):  # The product of many exceeds 64 bits.
        values = random.choice([1, -1 if info.min else 1], size).astype(dtype)
        values[random.integers(size, size=12 if kind == "factors" else 32)] = 7
        return values
    least, most = max(info.min, -(10**6)), min(info.max, 10**6)
    top = min(info.max, 2**31 - 1)
    low, high = {
        "noise": (least, most),
        "edges": (info.min, info.max),
        "negative": (least, -1),
        "positive": (1, most),
        "offset": (top - 3, top),
    }[kind]
    values = random.integers(low, high, size, dtype, endpoint=True)
    if kind == "edges":
        values[[0, -1]] = info.min, info.max - 1
    return values


def reduction_call(
    random: Generator,
    op: str,
    dtype: str,
    shape: tuple[int, ...],
    name: str,
    abs: bool,
    kind: str,
    layout: str,
    tiles: int = 1,
) -> Call:
    shape = (shape[0] // tiles, *shape[1:]) if shape else ()
    size, kind_of_number = math.prod(shape), np.dtype(dtype)
    if not size:
        values = np.empty(0)
    elif dtype in FLOATS:
        values = KINDS[kind](random, size, kind_of_number)
    else:
        values = _integers(random, size, kind_of_number, kind)
    x = values.astype(kind_of_number).reshape(shape)
    if layout == "broadcast":
        x[...] = x.reshape(-1, shape[-1])[0]
    layouts = {"x": layout} if layout else {}
    return Call(op, x, reduction=name, abs=abs, layouts=layouts, tiles=tiles)
