"""Registers a class as a kernel of the catalogue."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np

C = TypeVar("C", bound=type)


@dataclass(frozen=True)
class Entry:
    kind: type
    functions: tuple[str, ...]
    is_sound: bool
    level: str
    first: str

    def as_module(self) -> Any:
        kernel = self.kind()
        np.seterr(all="ignore")
        return SimpleNamespace(
            # numpy's temporaries for the largest case would take about 50 GiB.
            supports=lambda case: math.prod(case.shape) < 2**30,
            OVERWRITES=getattr(kernel, "OVERWRITES", ()),
            **{name: getattr(kernel, name) for name in self.functions},
        )


KERNELS: dict[str, Entry] = {}


def faulty(*functions: str, level: str = "standard", first: str = "") -> Callable[[C], C]:
    """A kernel that provides `functions`, and must fail at `level`.

    To save time, the selftest starts with the cases whose ids contain `first`. Give none for a
    kernel that keeps state between calls: it must be caught in the order of a user's run.
    """
    return _registering("faulty", functions, level, first)


def sound(*functions: str, level: str = "standard") -> Callable[[C], C]:
    """A kernel that provides `functions`, and must pass at `level`."""
    return _registering("sound", functions, level, "")


def _registering(
    prefix: str, functions: tuple[str, ...], level: str, first: str
) -> Callable[[C], C]:
    def register(kind: C) -> C:
        name = re.sub(r"(?<=.)(?=[A-Z])", "-", kind.__name__).lower()
        KERNELS[f"{prefix}:{name}"] = Entry(kind, functions, prefix == "sound", level, first)
        return kind

    return register
