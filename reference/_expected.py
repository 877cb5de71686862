"""What one output must be, and the one comparison that every check goes through."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from normcheck.reference._dtypes import Array, real_array, widen

LEVELS = ("standard", "strict")


@dataclass(frozen=True, kw_only=True)
class Expected:
    """The gold value of an output and the error allowed. Every array has the output's shape."""

    gold: Array
    bound: Array
    judged: Array
    """False where the input lies beyond the level's domain: any value passes there."""
    finite_only: Array
    """True where the input is so ill-conditioned that any finite value passes."""
    tainted: Array
    """True where a non-finite input feeds the element, so that NaN passes."""
    largest: float
    """The largest finite value of the output's dtype."""
    reason: str = ""
    """Why some elements are not judged, or only for being finite, or by a very wide bound."""

    @np.errstate(all="ignore")
    def error_over_bound(self, got: ArrayLike) -> Array:
        """|got - gold| / bound for each element. Never NaN; the result passes if all are <= 1."""
        got = widen(real_array(got, "the result"))
        if got.shape != self.gold.shape:
            raise ValueError(
                f"the result has shape {list(got.shape)}, but should have {list(self.gold.shape)}"
            )
        ratio = np.asarray(np.abs(got - self.gold) / self.bound)
        if not np.isfinite(ratio).all():
            ratio = self._with_non_finite_values(got)
        ratio[~self.judged | (self.finite_only & np.isfinite(got))] = 0.0
        return ratio

    def _with_non_finite_values(self, got: Array) -> Array:
        # Untainted gold is infinite only where the true value lies beyond float64.
        limit = np.finfo(np.float64).max
        gold = np.clip(self.gold, -limit, limit)
        ratio = np.where(got == gold, 0.0, np.abs(got - gold) / self.bound)
        may_overflow = np.isinf(got) & (np.sign(got) * gold + self.bound >= self.largest)
        ratio = np.where(may_overflow, 0.0, ratio)
        ratio = np.where(self.tainted & np.isnan(got), 0.0, ratio)
        must_be_non_finite = self.tainted & ~np.isfinite(self.gold)
        ratio = np.where(must_be_non_finite, np.where(np.isfinite(got), np.inf, 0.0), ratio)
        return np.where(np.isnan(ratio), np.inf, ratio)


@dataclass(frozen=True)
class Arithmetic:
    """The rounding errors that a level grants a kernel."""

    level: str
    float64: bool
    noise: bool = False

    def __post_init__(self) -> None:
        if self.level not in LEVELS:
            raise ValueError(f"level must be 'standard' or 'strict', not {self.level!r}")

    @property
    def strict(self) -> bool:
        return self.level == "strict"

    @property
    def u(self) -> float:
        """The unit roundoff of the accumulator."""
        return 2.0**-53 if self.float64 else 2.0**-24

    @property
    def output_roundings(self) -> int:
        return 1 if self.strict else 2

    def c(self, terms: int) -> float:
        """The error of a sum of so many terms, relative to the sum of their magnitudes."""
        if self.strict:
            return 8 * self.u
        return float(8 + (terms**0.5 / 2 if self.noise else terms)) * self.u
