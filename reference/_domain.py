"""The inputs on which sound norm kernels meet the bounds. Beyond them nothing is judged."""

import numpy as np

from normcheck.reference import _dtypes
from normcheck.reference._dtypes import Array, widen
from normcheck.reference._expected import Arithmetic
from normcheck.reference._rows import Rows

LARGEST_X = 1e15
LARGEST_X_FOR_GRADIENTS = 1e12
LARGEST_R = 1e12
LARGEST_CK = 0.1
SCALES = (1e-4, 1e4)
LONG_SUM = 4096
"""In a sum of more terms, the bound on noise begins to hide its value."""


class Exclusions:
    """Rows that are not judged, with the reasons."""

    def __init__(self, count: int) -> None:
        self.rows = np.zeros((count, 1), bool)
        self.reasons: list[str] = []

    def add(self, rows: Array | np.bool_ | bool, reason: str) -> None:
        if np.any(rows):
            self.rows |= rows
            self.reasons.append(reason)


def overall_scale(values: Array) -> float:
    """The root mean square of the finite, non-zero values; 0 if there are none."""
    sizes = np.abs(widen(values))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(sizes.max() * np.sqrt(np.mean((sizes / sizes.max()) ** 2))) if sizes.size else 0.0


def is_out_of_scale(values: Array | None) -> bool:
    scale = 0.0 if values is None else overall_scale(values)
    # The margin keeps a value at the limit inside once it is rounded to 16 bits.
    return scale != 0 and not 0.99 * SCALES[0] <= scale <= 1.01 * SCALES[1]


def row_peaks(matrix: Array) -> Array:
    sizes = np.abs(widen(matrix))
    return np.asarray(sizes.max(-1, keepdims=True, initial=0.0, where=np.isfinite(sizes)))


def exclusions(rows: Rows, r: Array, centre: bool, strict: bool, largest_x: float) -> Exclusions:
    """The rows whose normalised values a sound kernel may get wrong."""
    excluded = Exclusions(rows.count)
    x, epsilon = rows.x, rows.epsilon
    if not x.size:
        return excluded
    normal = _dtypes.smallest_normal(np.float32) <= epsilon <= _dtypes.largest(np.float32)
    excluded.add(epsilon != 0 and not normal, "epsilon is neither zero nor a normal float32")
    excluded.add(is_out_of_scale(rows.gamma), "the scale of gamma is outside 1e-4 to 1e4")
    if epsilon < 1e-12:
        subnormal = _dtypes.is_subnormal(x).any(-1, keepdims=True)
        excluded.add(subnormal, "x is subnormal and epsilon is below 1e-12")
    if epsilon == 0:
        constant = (x == (x[:, :1] if centre else 0)).all(-1, keepdims=True)
        excluded.add(constant, "a row is constant and epsilon is 0")
    if not strict:
        excluded.add(row_peaks(x) > largest_x, f"|x| is above {largest_x:g}")
        excluded.add((r > LARGEST_R) & ~excluded.rows, "variance + epsilon is below 1e-24")
    return excluded


def long_sum_caveat(
    gold: Array | float, bound: Array | float, terms: int, arithmetic: Arithmetic
) -> str:
    """Says so if half of every result would pass, and only because the bound grows with the count.

    That of a sum of noise grows as the square of the count, and the sum as its root.
    """
    if terms <= LONG_SUM or not _hides_half(gold, bound, arithmetic.c(terms) / arithmetic.c(0)):
        return ""
    return f"the bound on a sum of {terms} terms, unlike that of level strict, lets half of it pass"


def offset_caveat(gold: Array, bound: Array, k: float) -> str:
    """Says so if half of every dgamma would pass, and only because the bound grows with K."""
    if k <= 2 or not _hides_half(gold, bound, (1 + k) / 2):
        return ""
    return "at this offset its bound, unlike that of level strict, lets half of it pass"


def _hides_half(gold: Array | float, bound: Array | float, growth: float) -> bool:
    """Whether half of every result passes, which it would not without that growth of the bound."""
    half = np.abs(gold) / 2
    return not np.any(half > bound) and bool(np.any(half * growth > bound))


def wide_row_caveat(width: int, k: float, arithmetic: Arithmetic) -> str:
    is_wide = arithmetic.c(width) * (1 + k) > LARGEST_CK
    return f"the bound on a row of {width} terms is over a tenth of its values" if is_wide else ""
