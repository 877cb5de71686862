"""What a run was asked to do, and the recipe from which each of its cases is made."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from normcheck.suites._call import Call, shape_text


class InputError(Exception):
    """A file or option from the user is unusable. The message names the cause."""


@dataclass(frozen=True)
class Settings:
    level: str = "standard"
    profile: str = "quick"
    seed: int = 0
    inputs: tuple[Path, ...] = ()
    replay: Path | None = None

    @property
    def strict(self) -> bool:
        return self.level == "strict"

    @property
    def full(self) -> bool:
        return self.profile == "full"


@dataclass(frozen=True)
class Recipe:
    """A case by name. Its arrays are made only when it runs, from the seed and that name."""

    op: str
    dtype: str
    shape: tuple[int, ...] | None
    """None if Hypothesis chooses it."""
    variant: str
    make: Callable[..., Call] | None = field(default=None, compare=False)
    """Takes a Generator; and if there are `options`, the op, the dtype, the shape and those."""
    layout: str = ""
    options: Mapping[str, Any] | None = field(default=None, compare=False)
    """None if the data is fixed, so that no other case can stand in for it."""
    any_dtype: bool = False
    """Its data suits every float dtype, and its check may run in no other."""
    usage: str = ""
    seed: int = 0

    def case_id(self, check: str) -> str:
        shape = "any" if self.shape is None else shape_text(self.shape)
        return "/".join(filter(None, (self.op, check, self.dtype, shape, self.variant)))

    def entropy(self) -> list[int]:
        return [self.seed % 2**64, zlib.crc32(self.case_id("").encode())]

    def call(self, draw: int = 0) -> Call:
        """Each `draw` gives other values in the same shapes."""
        if draw:
            return self.drawn_by(np.random.default_rng([*self.entropy(), draw]))
        # Candidates take a case one after the other, and so share its gold.
        if _latest.get("recipe") is not self:
            _latest.clear()
            _latest.update(call=self.drawn_by(np.random.default_rng(self.entropy())), recipe=self)
        call = _latest["call"]
        assert isinstance(call, Call)
        return call

    def drawn_by(self, random: np.random.Generator) -> Call:
        assert self.make
        if self.options is None:
            return self.make(random)
        call = self.make(random, self.op, self.dtype, self.shape, **self.options)
        return call.but(usage=self.usage) if self.usage else call


_latest: dict[str, Recipe | Call] = {}
