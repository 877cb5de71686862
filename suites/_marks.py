"""Large inputs for the reductions whose result rests on a few marked elements.

The bound on a sum of 2^24 terms is as large as the sum, and every tile holds the extremes. So on
ordinary data a kernel could skip most of its input. docs/bounds.md derives this data and its bound.
"""

import math

import numpy as np
from numpy.random import Generator

from normcheck.reference._dtypes import FLOATS, Array, largest, underflow, widen
from normcheck.reference._expected import Expected
from normcheck.suites._call import Call

LEAST_ELEMENTS = 2**12

_COUNT = 12
_SHARE = 1 / 64  # Of the result. Each mark makes up at least 1/45 of it.
_EXTREMES = {"last": -1, "first": 0, "early": 3, "late": 8}


def kinds(name: str, abs: bool = False) -> list[str]:
    """Those of a reduction's marked calls. An extreme can show only one place in each."""
    if name in ("min", "max"):
        return list(_EXTREMES)
    return [] if abs and name in ("sum", "mean") else ["spread"]  # Their dither has to cancel.


def marked_call(
    random: Generator,
    dtype: str,
    block: tuple[int, ...],
    tiles: int,
    name: str,
    kind: str,
    abs: bool = False,
) -> Call:
    size = math.prod(block)
    edges = np.linspace(1, size * tiles - 1, _COUNT - 1).astype(np.int64)
    places = [0, *map(int, random.integers(edges[:-1], edges[1:])), size * tiles - 1]
    # Unequal, so that a part that is read twice cannot make up for one that is skipped.
    sizes = 1 + np.arange(_COUNT) / 16
    signs = np.resize([1, 1, -1], _COUNT)

    def call(rest: Array | float, places: list[int], values: Array) -> Call:
        x = np.full(size, rest).reshape(block).astype(FLOATS[dtype])
        marks = tuple(zip(places, map(float, values), strict=True))
        return Call("reduce", x, reduction=name, abs=abs, tiles=tiles, marks=marks)

    if name in ("min", "max"):  # Zero is beyond the extreme, in case a partial result starts there.
        rest, extreme = (2, 1) if name == "min" else (-2, -3 if abs else -1)
        return call(rest, [places[_EXTREMES[kind]]], np.array([extreme]))
    if name == "prod":  # Powers of two, so that nothing rounds.
        return call(1, places, signs * np.where(np.arange(_COUNT) < 9, 2, 4))
    if name in ("sum", "mean"):
        return call(_dither(random, size), places, 2**11 * sizes)
    # A variance may be taken around the first element, which must then be a usual one.
    first = int(name in ("std", "variance"))
    return call(0, places[first:], 2**5 * (signs * sizes)[first:])


def _dither(random: Generator, size: int) -> Array:
    """Sums to zero without rounding. Over plain zeros, a running mean would stop falling."""
    half = random.integers(1, 65, size // 2) / 2**7
    return random.permutation(np.r_[half, -half, np.zeros(size % 2)])


def expect_marked(call: Call) -> Expected:
    """The same at both levels."""
    places, marks = (np.array(column) for column in zip(*call.marks, strict=True))
    counts = call.tiles - np.bincount(places % call.x.size, minlength=call.x.size)
    values = widen(np.r_[call.x.ravel()[counts > 0], marks.astype(call.x.dtype)])
    counts = np.r_[counts[counts > 0], np.ones(marks.size, np.int64)]
    gold = np.asarray(_reduced(np.abs(values) if call.abs else values, counts, str(call.reduction)))
    return Expected(
        gold=gold,
        bound=np.asarray(_SHARE * np.abs(gold) + underflow(call.x.dtype)),
        judged=np.asarray(True),
        finite_only=np.asarray(False),
        tainted=np.asarray(False),
        largest=largest(call.x.dtype),
    )


def _reduced(values: Array, counts: Array, name: str) -> float:
    """Of an input that holds each value so many times."""
    if name in ("min", "max"):
        return float(getattr(values, name)())
    if name == "prod":
        return float(np.prod(values**counts))
    if name in ("std", "variance"):
        values = values - np.average(values, weights=counts)
    terms = values**2 if name in ("std", "variance", "l2") else values
    total = ((np.abs(terms) if name == "l1" else terms) * counts).sum()
    total /= counts.sum() if name in ("mean", "std", "variance") else 1
    return float(np.sqrt(total) if name in ("std", "l2") else total)


def in_words(call: Call) -> str:
    """For the message of a wrong result."""
    places, size = [place for place, _ in call.marks], call.x.size * call.tiles
    if len(places) == 1:
        return f"it rests on element {places[0]} of {size}"
    return f"it rests on {len(places)} of the {size} elements, from {places[0]} to {places[-1]}"
