"""The cases that are timed: each op and pass, on a shape and a dtype."""

import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np

from normcheck.reference._domain import LONG_SUM
from normcheck.reference._dtypes import FLOATS
from normcheck.suites import _machine, _marks
from normcheck.suites._call import Call, shape_text
from normcheck.suites._host.steps import ALL_REDUCTIONS, NAMES
from normcheck.suites._norm_data import drifting_around_zero, norm_call, scale_for_sums
from normcheck.suites._ops import NORM_OPS, OPS
from normcheck.suites._settings import InputError
from normcheck.suites._variants import Variant

Shape = tuple[int, int]

NORM_SHAPES = [
    (32, 768),
    (512, 768),
    (4096, 768),
    (65536, 64),
    (2048, 4096),
    (8192, 4096),
    (16, 262144),
]
# Large enough that a launch is a small part of the time.
GPU_SHAPES = [(262144, 1024), (65536, 4096), (16384, 16384)]
REDUCTION_SHAPES = [(4096, 4096)]

_BLOCK_ELEMENTS = 2**17  # A large input repeats a block of about this size, so its gold is cheap.
_WIDEST_FOR_NOISE_ALONE = 4096
# The memory that the gold takes for each element of a block: a little under what was measured.
_REDUCTION_BYTES, _FORWARD_BYTES, _BACKWARD_BYTES = 48, 70, 115


@dataclass(frozen=True)
class Workload:
    op: str
    step: str
    """"forward", "backward" or "together"; or a reduction's name, or "all"."""
    dtype: str
    shape: Shape
    variant: Variant = field(default_factory=Variant)

    @property
    def id(self) -> str:
        usual = f"{self.op}/{self.step}/{self.dtype}/{shape_text(self.shape)}"
        return f"{usual}/{self.variant.id}" if self.variant.id else usual

    @property
    def input_bytes(self) -> int:
        return math.prod(self.shape) * FLOATS[self.dtype].itemsize

    @property
    def is_large(self) -> bool:
        return math.prod(self.shape) > _BLOCK_ELEMENTS

    @property
    def traffic(self) -> int:
        """The least bytes that must move: x and y; x, dy and dx; both of those; or x alone."""
        return self.input_bytes * {"forward": 2, "backward": 3, "together": 5}.get(self.step, 1)

    def is_excused(self, culprits: Sequence[str], is_listed: Callable[[str], object]) -> bool:
        """Whether the expected failures cover each wrong output; without any, the failure."""
        each = [[name] for name in culprits] or [[]]
        return all(any(map(is_listed, self.ids_to_blame(names))) for names in each)

    def ids_to_blame(self, culprits: Sequence[str]) -> list[str]:
        """Its own, and for `together` those of the halves that give these outputs, or both."""
        halves = []
        if self.step == "together" and (not culprits or "y" in culprits):
            halves.append(replace(self, op=str(OPS[self.op].forward), step="forward"))
        if self.step == "together" and set(culprits) != {"y"}:
            halves.append(replace(self, step="backward"))
        return [each.id for each in (self, *halves)]

    def identity(self) -> dict[str, object]:
        shape = {"shape": shape_text(self.shape), "width": self.shape[1]}
        return {"case": self.id, "op": self.op, "step": self.step, "dtype": self.dtype, **shape}

    def is_offered(self, routes: dict[str, list[str]]) -> bool:
        forward = OPS[self.op].forward if self.step == "together" else None
        return self.op in routes and (not forward or forward in routes)

    def shape_with(self, axes: int) -> tuple[int, ...]:
        """That of x, if it has so many axes."""
        (first, *rest), tiles = _tiled(self.shape, axes)
        return first * tiles, *rest

    def call(self, draw: int = 0) -> Call:
        step = self.step if self.op == "reduce" else ""  # Two steps of a gradient share its gold.
        return _call(self.op, step, self.dtype, self.shape, self.variant, draw)

    def marked_calls(self) -> Iterator[Call]:
        """Those that show whether a reduction reads all of its input. Each names its reduction."""
        if self.op != "reduce" or math.prod(self.shape) < _marks.LEAST_ELEMENTS:
            return
        (block, tiles), abs = _tiled(self.shape, self.variant.axes), self.variant.abs
        for name in NAMES if self.step == ALL_REDUCTIONS else [self.step]:
            random = np.random.default_rng([NAMES.index(name), *self.shape])
            for kind in _marks.kinds(name):
                yield _marks.marked_call(random, self.dtype, block, tiles, name, kind, abs)


@functools.lru_cache(maxsize=64)
def _call(op: str, reduction: str, dtype: str, shape: Shape, variant: Variant, draw: int) -> Call:
    if reduction not in ("", "prod", ALL_REDUCTIONS):
        return _call(op, ALL_REDUCTIONS, dtype, shape, variant, draw).but(reduction=reduction)
    block, tiles = _tiled(shape, variant.axes)
    random = np.random.default_rng([draw, *shape])
    if not reduction:
        # In a wide row of noise, any large part has the statistics of the whole, within the bound.
        is_uneven = draw > 0 and shape[1] > _WIDEST_FOR_NOISE_ALONE
        # In a tall input, the bound on a column's sum of noise can exceed that sum.
        is_aligned = is_uneven or (draw > 0 and shape[0] > LONG_SUM)
        noise = "noise" if tiles == 1 else "0.125"  # Keeps the sums over many rows within float16.
        call = norm_call(
            random,
            op,
            dtype,
            block,
            drifting_around_zero if is_uneven else "noise",
            param_dtype=variant.param_dtype,
            gamma=None if "gamma" in variant.absent else "noise",
            beta=None if "beta" in variant.absent else "noise",
            dy=f"aligned-{scale_for_sums(shape[0])}" if is_aligned else noise,
            epsilon=variant.epsilon,
        )
        return call.but(tiles=tiles)
    values = random.standard_normal(block)
    if reduction == "prod":  # A product of noise underflows, and then could not be judged.
        values = np.sign(values)
        # Raised to the number of tiles, this stays under 1e30, even once it is rounded.
        values.flat[-1] *= 1 + (1 + draw) / max(64, 2 ** (tiles - 1).bit_length() / 16)
    x = values.astype(FLOATS[dtype])
    return Call(op, x, reduction=reduction, abs=variant.abs, tiles=tiles)


def _tiled(shape: Shape, axes: int) -> tuple[tuple[int, ...], int]:
    """The shape of a block with so many axes, and how many of it make the input."""
    rows, width = shape
    least = min(rows, max(2, -(-_BLOCK_ELEMENTS // width)))
    count = _least_divisor(rows, least)
    blocks = [(count * width,), (count, width), (1, count, width), (1, count, 1, width)]
    return blocks[axes - 1], rows // count


def _least_divisor(number: int, least: int) -> int:
    small = [each for each in range(1, math.isqrt(number) + 1) if number % each == 0]
    return min(each for each in (*small, *(number // s for s in small)) if each >= least)


def workloads(
    shapes: Sequence[str], dtypes: Sequence[str], default_shapes: Sequence[Shape] | None = None
) -> Iterator[Workload]:
    """Raises InputError for a shape or a dtype that is not one."""
    for dtype in dtypes:
        if dtype not in FLOATS:
            raise InputError(f"--dtype {dtype} is not one of {', '.join(FLOATS)}")
    given = list(dict.fromkeys(map(_parsed, shapes))) or default_shapes
    for dtype in dict.fromkeys(dtypes or ["float32"]):
        for shape, op in product(given or NORM_SHAPES, NORM_OPS):
            for step in ("backward", "together") if op.forward else ("forward",):
                yield Workload(op.name, step, dtype, shape)
        for shape, name in product(given or REDUCTION_SHAPES, [*NAMES, ALL_REDUCTIONS]):
            yield Workload("reduce", name, dtype, shape)


def require_memory_for(cases: Iterable[Workload]) -> None:
    """Raises InputError where the system would end this process without a word."""
    free = _machine.free_memory()
    for case in cases:
        norm_bytes = _FORWARD_BYTES if case.step == "forward" else _BACKWARD_BYTES
        block, _ = _tiled(case.shape, case.variant.axes)
        needed = math.prod(block) * (_REDUCTION_BYTES if case.op == "reduce" else norm_bytes)
        if needed > free:
            raise InputError(
                f"the gold of {shape_text(case.shape)} needs {needed / 2**30:.2f} GiB, and "
                f"{free / 2**30:.2f} are free. It takes less for narrower rows, or for a number "
                "of rows with small factors"
            )


def _parsed(text: str) -> Shape:
    found = re.fullmatch(r"\s*([1-9][0-9]{0,11})\s*[xX\u00d7]\s*([1-9][0-9]{0,11})\s*", text)
    if not found:
        raise InputError(f"--shape {text} is not ROWSxWIDTH with both at least 1, such as 4096x768")
    if int(found[1]) * int(found[2]) > 2**33:
        raise InputError(f"--shape {text} has more than 2^33 elements")
    return int(found[1]), int(found[2])
