"""One call of a candidate: its arguments, and how they are to be handed over."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

from normcheck.reference._dtypes import FLOATS, Array

T = TypeVar("T")
Marks = tuple[tuple[int, float], ...]

ARRAYS = ("x", "gamma", "beta", "dy")
USUAL_EPSILON = 1e-5
COMMON_EPSILONS = (USUAL_EPSILON, 1e-6, 1e-12, 1e-3, 0.0)

# Calls that differ only in these share their gold, which is kept under each reduction's name.
_SAME_GOLD = {"reduction", "in_place", "interrupted", "other_settings", "other_threads", "usage"}


@dataclass(frozen=True, eq=False)
class Call:
    op: str
    x: Array
    gamma: Array | None = None
    beta: Array | None = None
    dy: Array | None = None
    epsilon: float = 0.0
    reduction: str | None = None
    abs: bool = False
    layouts: Mapping[str, str] = field(default_factory=dict)
    """The memory layout of each array that is not contiguous and aligned; see _host/layouts.py."""
    noise: bool = False
    """The data is our own independent noise, so the tighter bounds apply."""
    in_place: bool = False
    """The values are written into the arrays of the previous call, as an optimizer does."""
    interrupted: bool = False
    """Another input's forward pass runs just before this gradient, as in any deep model."""
    other_settings: bool = False
    """That forward pass has another shape and epsilon too, as a norm of queries and keys has."""
    other_threads: bool = False
    """The call is made in another process, which has a different number of threads."""
    tiles: int = 1
    """x and dy stand for so many copies of themselves, stacked along their first axis."""
    marks: Marks = ()
    """Values at flat indexes of that whole x, which rule a reduction; see _marks.py."""
    usage: str = ""
    """How autodiff is used, if not for every gradient, once; see _usages.py."""
    _memos: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def but(self, **changes: Any) -> Call:
        call = replace(self, **changes)
        if changes.keys() <= _SAME_GOLD:
            object.__setattr__(call, "_memos", self._memos)
        return call

    @property
    def arrays(self) -> dict[str, Array]:
        return {name: array for name in ARRAYS if (array := getattr(self, name)) is not None}

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.x.shape[0] * self.tiles, *self.x.shape[1:]) if self.x.ndim else ()

    @property
    def width(self) -> int:
        return self.x.size if self.reduction else self.x.shape[-1]

    @property
    def rows(self) -> int:
        return 1 if self.reduction else math.prod(self.shape[:-1])

    @property
    def param_dtype(self) -> str:
        return next(a for a in (self.gamma, self.beta, self.x) if a is not None).dtype.name

    @property
    def is_malformed(self) -> bool:
        """A parameter has the wrong length, so the only right answer is an error."""
        return any(p is not None and p.shape != (self.width,) for p in (self.gamma, self.beta))

    def to_dict(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.init}

    def memo(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Lets repeated calls, and several candidates, share one computation of the gold."""
        if key not in self._memos:
            self._memos[key] = compute()
        return self._memos[key]


def param_dtypes(dtype: str) -> list[str]:
    """What gamma and beta may be beside an x of `dtype`, the usual first."""
    return [dtype, "float32"] if FLOATS[dtype].itemsize == 2 else [dtype]


def shape_text(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape)) or "scalar"
