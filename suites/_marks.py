"""Large inputs for the reductions whose result rests on a few marked elements.

The bound on a sum of 2^24 terms is as large as the sum, and every tile holds the extremes. So on
ordinary data a kernel could skip most of its input. docs/bounds.md derives this data and its bound.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from normcheck.reference._dtypes import FLOATS, Array, largest, underflow, widen
from normcheck.reference._expected import Arithmetic, Expected
from normcheck.suites._call import Call
from normcheck.suites._comparison import Worst

LEAST_ELEMENTS = 2**12
SUMS = ("sum", "mean", "std", "variance", "l1", "l2")

_COUNT = 12
_SHARE = 1 / 64  # Of the result. Each mark makes up at least 1/45 of it.
_EXTREMES = {"last": slice(-1, None), "first": slice(1), "early": slice(1, 6), "late": slice(6, -1)}


def kinds(name: str) -> list[str]:
    """Those of a reduction's marked calls. An extreme can show only one place in each."""
    return list(_EXTREMES) if name in ("min", "max") else ["spread"]


def marked_call(
    random: Generator,
    dtype: str,
    block: tuple[int, ...],
    tiles: int,
    name: str,
    kind: str,
    abs: bool = False,
) -> Call:
    size = math.prod(block) * tiles
    edges = np.linspace(1, size - 1, _COUNT - 1).astype(np.int64)
    places = [0, *map(int, random.integers(edges[:-1], edges[1:])), size - 1]
    # Unequal, so that a part that is read twice cannot make up for one that is skipped.
    sizes = 1 + np.arange(_COUNT) / 16
    signs = np.resize([1, 1, -1], _COUNT)

    def call(rest: float, places: ArrayLike, values: ArrayLike) -> Call:
        x = np.full(block, rest, FLOATS[dtype])
        marks = tuple(zip(np.ravel(places).tolist(), map(float, np.ravel(values)), strict=True))
        return Call("reduce", x, reduction=name, abs=abs, tiles=tiles, marks=marks)

    if name in ("min", "max"):  # Zero is beyond the extreme, in case a partial result starts there.
        rest, extreme = (2, 1) if name == "min" else (-2, -3 if abs else -1)
        return call(rest, random.choice(places[_EXTREMES[kind]]), extreme)
    if name == "prod":  # Powers of two, so that nothing rounds.
        return call(1, places, signs * np.where(np.arange(_COUNT) < 9, 2, 4))
    # The sum of the marks, or of their squares, fits float16.
    values = (
        2**11 * sizes * (signs if abs else 1) if name in ("sum", "mean") else 32 * signs * sizes
    )
    # A kernel may subtract the first element from all, which must then be a usual one.
    if name == "l2":
        places[:2] = 1, max(2, places[1])
    first = int(name not in ("l1", "l2"))
    return call(0, places[first:], values[first:])


def one_by_one(call: Call, worst: Worst) -> list[Call]:
    """The calls that decide at level standard, if drift can explain this wrong result.

    A running mean or variance in float32 is within that level, but drifts over so many zeros.
    """
    if call.reduction not in SUMS or len(call.marks) < 2:
        return []
    ratio = np.divide(worst.got, worst.wanted)
    may_have_drifted = ratio > 1 / 4 and abs(ratio - 1) < _SHARE + _drift(call)
    return [call.but(marks=(mark,)) for mark in call.marks] if may_have_drifted else []


def add_up(call: Call, singles: Sequence[float], worst: Worst) -> bool:
    """Whether the results of those calls explain the wrong one. A faulty merge needs two marks."""
    whole = math.hypot(*singles) if call.reduction in ("std", "l2") else math.fsum(singles)
    slack = len(singles) * underflow(call.x.dtype)
    return abs(worst.got - whole) <= (_SHARE + _c(call) / 4) * abs(whole) + slack


def _drift(call: Call) -> float:
    """The bound of level standard on this data, as a share of the result."""
    c = _c(call)
    return {"std": 2 * c, "variance": (1 + 2 * c) ** 2 - 1}.get(str(call.reduction), c)


def _c(call: Call) -> float:
    return Arithmetic("standard", call.x.dtype == np.float64).c(call.x.size * call.tiles)


def expect_marked(call: Call, level: str) -> Expected:
    places, marks = (np.array(column) for column in zip(*call.marks, strict=True))
    counts = call.tiles - np.bincount(places % call.x.size, minlength=call.x.size)
    values = widen(np.r_[call.x.ravel()[counts > 0], marks.astype(call.x.dtype)])
    counts = np.r_[counts[counts > 0], np.ones(marks.size, np.int64)]
    gold = np.asarray(_reduced(np.abs(values) if call.abs else values, counts, str(call.reduction)))
    kind, share = Expected, _SHARE
    if call.reduction in SUMS and len(call.marks) == 1 and level == "standard":
        share += _drift(call)
        kind = _MustShow if np.abs(gold) >= 8 * underflow(call.x.dtype) else Expected
    return kind(
        gold=gold,
        bound=np.asarray(share * np.abs(gold) + underflow(call.x.dtype)),
        judged=np.asarray(True),
        finite_only=np.asarray(False),
        tainted=np.asarray(False),
        largest=largest(call.x.dtype),
    )


class _MustShow(Expected):
    """However wide the bound, rounding cannot take away nearly all of a single term."""

    def error_over_bound(self, got: ArrayLike) -> Array:
        is_lost = widen(np.asarray(got)) / self.gold < _SHARE
        return np.where(is_lost, np.inf, super().error_over_bound(got))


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


def in_words(call: Call, worst: Worst) -> str:
    """The message of a wrong result. It leaves out the bound, which need not be what decides."""
    (first, _), count, size = call.marks[0], len(call.marks), call.x.size * call.tiles
    part = f"element {first} of {size}" if count == 1 else f"{count} of the {size} elements"
    return f"{worst.name}: got {worst.got:.9g}, wanted {worst.wanted:.9g}, which rests on {part}"
