"""Finds the element of a result that is furthest beyond its bound, and puts it in words."""

from dataclasses import dataclass

import numpy as np

from normcheck.reference._dtypes import Array, widen
from normcheck.reference._expected import Expected


@dataclass(frozen=True)
class Worst:
    name: str
    index: tuple[int, ...]
    got: float
    wanted: float
    bound: float
    ratio: float
    wrong: int
    total: int
    digits: int

    def __str__(self) -> str:
        place = f"{self.name}{list(self.index)}" if self.index else self.name
        text = f"{place}: got {self.got:.{self.digits}g}, wanted {self.wanted:.{self.digits}g}"
        if np.isfinite(self.wanted):
            text += f", bound {self.bound:.3g}"
        if np.isfinite(self.ratio):
            text += f" (the error is {self.ratio:.3g} times the bound)"
        return text + (f"; {self.wrong} of {self.total} elements are wrong" if self.index else "")


def worst_element(name: str, got: Array, expected: Expected) -> Worst:
    """`got` must not be empty."""
    ratios = expected.error_over_bound(got)
    index = tuple(int(i) for i in np.unravel_index(ratios.argmax(), ratios.shape))
    return Worst(
        name=name,
        index=index,
        got=float(widen(np.asarray(got[index]))),
        wanted=float(expected.gold[index]),
        bound=float(expected.bound[index]),
        ratio=float(ratios[index]),
        wrong=int(np.count_nonzero(ratios > 1)),
        total=ratios.size,
        digits=17 if got.itemsize == 8 else 9,
    )
