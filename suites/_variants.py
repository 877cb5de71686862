"""The settings of a call, beside its size, that a kernel may insist on."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from normcheck.suites._call import COMMON_EPSILONS, USUAL_EPSILON, param_dtypes
from normcheck.suites._ops import Op


@dataclass(frozen=True)
class Variant:
    """The defaults are the usual settings."""

    axes: int = 2
    absent: tuple[str, ...] = ()
    """The parameters that are None."""
    param_dtype: str | None = None
    """If it is not that of x."""
    epsilon: float = USUAL_EPSILON
    abs: bool = False

    @property
    def id(self) -> str:
        """Names what is not usual."""
        words = [
            {1: "1-axis", 2: ""}.get(self.axes, f"{self.axes}-axes"),
            *(f"no-{name}" for name in self.absent),
            f"{self.param_dtype}-parameters" if self.param_dtype else "",
            f"epsilon-{self.epsilon:g}" if self.epsilon != USUAL_EPSILON else "",
            "abs" if self.abs else "",
        ]
        return "-".join(filter(None, words))


def variants(op: Op, dtype: str) -> Iterator[Variant]:
    """Those with two axes, the usual first. Fewer parameters mean other work, so they come last."""
    if "reduction" in op.arguments:
        yield from (Variant(), Variant(abs=True))
        return
    names = ("gamma", "beta") if op.centres else ("gamma",)
    for presences in product((True, False), repeat=len(names)):
        absent = tuple(name for name, given in zip(names, presences, strict=True) if not given)
        others = param_dtypes(dtype)[1:] if any(presences) else []
        for epsilon, param_dtype in product(filter(None, COMMON_EPSILONS), [None, *others]):
            yield Variant(absent=absent, param_dtype=param_dtype, epsilon=epsilon)
