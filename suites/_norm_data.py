"""Inputs for the norms. Rows are independent, so one matrix can hold many kinds of hard row."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from normcheck.reference import _dtypes
from normcheck.reference._dtypes import FLOATS, Array
from normcheck.reference._expected import Arithmetic
from normcheck.suites._call import USUAL_EPSILON, Call
from normcheck.suites._ops import OPS

Shape = tuple[int, int]


@dataclass(frozen=True)
class Limits:
    """How far data can go while the level still judges all of it."""

    dtype: np.dtype[Any]
    width: int
    epsilon: float

    @property
    def offset(self) -> float:
        """The largest offset, in units of the spread."""
        c = Arithmetic("standard", self.dtype == np.float64).c(self.width)
        return min(0.04 / c, 0.1 / _dtypes.roundoff(self.dtype), 1e8)

    @property
    def huge(self) -> float:
        return 1e4 if self.dtype == np.float16 else 1e11

    @property
    def tiny(self) -> float:
        return 1e-3 if self.dtype == np.float16 else 1e-10

    @property
    def near_epsilon(self) -> float:
        return math.sqrt(self.epsilon) or self.tiny


Kind = Callable[[Generator, Shape, Limits], Array]


def _unit(random: Generator, shape: Shape) -> Array:
    """Noise whose every row has mean 0 and variance 1, so that offsets are what they claim."""
    values = random.standard_normal(shape)
    if shape[1] > 1:
        values -= values.mean(1, keepdims=True)
        values /= values.std(1, keepdims=True)
    return values


def _signs(random: Generator, shape: Shape) -> Array:
    return random.choice([-1.0, 1.0], (shape[0], 1))


def _noise(random: Generator, shape: Shape, limits: Limits) -> Array:
    # A plain loop's mean keeps a safe distance from the tighter bound only at a small offset.
    offsets = random.uniform(-0.5, 0.5, (shape[0], 1))
    return (random.standard_normal(shape) + offsets) * 2 ** random.uniform(-2, 2, (shape[0], 1))


def offset_by(sigmas: float) -> Kind:
    return lambda random, shape, limits: _unit(random, shape) + sigmas * _signs(random, shape)


def _far_offset(random: Generator, shape: Shape, limits: Limits) -> Array:
    return offset_by(limits.offset * random.uniform(0.3, 1))(random, shape, limits)


def _drifting(random: Generator, shape: Shape, limits: Limits) -> Array:
    """Each part of the row has its own mean and spread, which partial statistics get wrong."""
    ramp = np.linspace(0, 1, shape[1])
    return random.standard_normal(shape) * (0.25 + ramp) + (1 + 4 * ramp) * _signs(random, shape)


def drifting_around_zero(random: Generator, shape: Shape, limits: Limits) -> Array:
    values = _drifting(random, shape, limits)
    return np.asarray(values - values.mean(1, keepdims=True))


def with_one_nan(random: Generator, shape: Shape, limits: Limits) -> Array:
    values = _noise(random, shape, limits)
    values[0, shape[1] // 3] = np.nan
    return values


def _outlier_at(place: float | None) -> Kind:
    def kind(random: Generator, shape: Shape, limits: Limits) -> Array:
        values = random.standard_normal(shape)
        where = random.random(shape[0]) if place is None else np.full(shape[0], place)
        columns = np.round(where * (shape[1] - 1)).astype(int)
        size = random.uniform(300, 3000, shape[0]) * _signs(random, shape)[:, 0]
        values[np.arange(shape[0]), columns] = size
        return values

    return kind


def _scaled(scale: Callable[[Limits], float]) -> Kind:
    def kind(random: Generator, shape: Shape, limits: Limits) -> Array:
        return (random.standard_normal(shape).clip(-3, 3) + _signs(random, shape)) * scale(limits)

    return kind


def _constant(random: Generator, shape: Shape, limits: Limits) -> Array:
    size = limits.offset * limits.near_epsilon * random.uniform(0.1, 1, (shape[0], 1))
    return np.ones(shape) * np.minimum(size, limits.huge) * _signs(random, shape)


def _sparse(random: Generator, shape: Shape, limits: Limits) -> Array:
    values = random.standard_normal(shape) * (random.random(shape) < 0.1)
    values[:, -1] = -2
    return values


def _two_values(random: Generator, shape: Shape, limits: Limits) -> Array:
    return np.where(np.arange(shape[1]) % 2, 0.7, -0.7) * _signs(random, shape)


# A matrix takes these in turn. The first ones matter most, since a wide matrix has few rows.
STANDARD_KINDS: dict[str, Kind] = {
    "drifting": _drifting,
    "last-outlier": _outlier_at(1.0),
    "near-epsilon": _scaled(lambda limits: limits.near_epsilon),
    "offset": _far_offset,
    "huge": _scaled(lambda limits: limits.huge),
    "constant": _constant,
    "first-outlier": _outlier_at(0.0),
    "zeros": lambda random, shape, limits: np.zeros(shape),
    "tiny": _scaled(lambda limits: limits.tiny),
    "sparse": _sparse,
    "negative": lambda random, shape, limits: -np.exp(random.standard_normal(shape)),
    "two-values": _two_values,
    "outlier": _outlier_at(None),
}


def _nearly_constant(random: Generator, shape: Shape, limits: Limits) -> Array:
    base = (random.uniform(1, 2, (shape[0], 1)) * 1024).astype(limits.dtype).astype(np.float64)
    values = np.repeat(base, shape[1], 1)
    values[:, random.integers(shape[1])] += 2048 * _dtypes.roundoff(limits.dtype)
    return values


def _few_steps(random: Generator, shape: Shape, limits: Limits) -> Array:
    return 1536 + random.integers(-9, 10, shape) * 2048 * _dtypes.roundoff(limits.dtype)


def _largest(random: Generator, shape: Shape, limits: Limits) -> Array:
    return random.uniform(-0.5, 1, shape) * _dtypes.largest(limits.dtype)


def _smallest(random: Generator, shape: Shape, limits: Limits) -> Array:
    return random.uniform(1, 4, shape) * _dtypes.smallest_normal(limits.dtype)


def _all_sizes(random: Generator, shape: Shape, limits: Limits) -> Array:
    top = math.log2(_dtypes.largest(limits.dtype)) - 4
    return _scaled(lambda _: 1)(random, shape, limits) * 2 ** random.uniform(
        -top, top, (shape[0], 1)
    )


def _swamped(random: Generator, shape: Shape, limits: Limits) -> Array:
    """Each square after the first is just too small to change a running sum."""
    values = _two_values(random, shape, limits) * math.sqrt(2 * _dtypes.roundoff(limits.dtype))
    values[:, 0] = 1
    return values


STRICT_KINDS: dict[str, Kind] = {
    "nearly-constant": _nearly_constant,
    "largest": _largest,
    "smallest": _smallest,
    "few-steps": _few_steps,
    "swamped": _swamped,
    "all-sizes": _all_sizes,
    "huge-constant": lambda r, shape, limits: np.full(shape, 0.3 * _dtypes.largest(limits.dtype)),
}
KINDS: dict[str, Kind] = {"noise": _noise, **STANDARD_KINDS, **STRICT_KINDS}
_MIXTURES = {"mixed": STANDARD_KINDS, "extreme": STRICT_KINDS}


def _rows(random: Generator, data: str | Kind, shape: Shape, limits: Limits, skip: int) -> Array:
    if not isinstance(data, str):
        return data(random, shape, limits)
    if data in KINDS:
        return KINDS[data](random, shape, limits)
    # With epsilon 0, a constant row has no right answer.
    flat = ("zeros", "constant", "huge-constant") if limits.epsilon == 0 else ()
    kinds = [kind for name, kind in _MIXTURES[data].items() if name not in flat]
    values = np.empty(shape)
    for start in range(min(shape[0], len(kinds))):
        rows = values[start :: len(kinds)]
        rows[...] = kinds[(start + skip) % len(kinds)](random, (len(rows), shape[1]), limits)
    return values


def _parameter(random: Generator, style: str, width: int) -> Array:
    values = random.standard_normal(width)
    values += np.copysign(0.25, values)
    if style == "some-zero":
        values[1::3] = 0
    elif style == "nearly-ones":  # Fools a shortcut that looks at only some of the values.
        values = np.where(np.arange(width) == width // 2, 2.0, 1.0)
    elif style in ("ones", "zeros"):
        values[:] = style == "ones"
    elif style != "noise":
        values *= float(style)
    return values


def aligned_dy(random: Generator, x: Array, gamma: Array | float) -> Array:
    """dy * gamma has a mean and follows x, so the means in dx and the column sums are large."""
    scaled = x / np.abs(x).max(-1, keepdims=True, initial=1e-300)
    sides = np.sign(scaled - scaled.mean(-1, keepdims=True))
    return np.asarray(0.5 * random.standard_normal(x.shape) + (0.5 + sides) * np.sign(gamma))


def scale_for_sums(rows: int) -> float:
    """A scale of dy that keeps its sums over so many rows within float16."""
    return 2.0 ** -min(max(0, (rows - 1).bit_length() - 15), 12)


def _upstream(random: Generator, style: str, x: Array, gamma: Array | float) -> Array:
    if style.startswith("aligned"):
        return aligned_dy(random, x, gamma) * float(style.partition("-")[2] or 1)
    noise = random.standard_normal(x.shape)
    if style == "some-zero":
        return noise * (random.random((len(x), 1)) < 0.5) * (random.random(x.shape) < 0.5)
    if style.startswith("all-"):
        return np.full(x.shape, float(style.removeprefix("all-")))
    return noise if style == "noise" else noise * float(style)


def norm_call(
    random: Generator,
    op: str,
    dtype: str,
    shape: tuple[int, ...],
    data: str | Kind = "noise",
    *,
    skip: int = 0,
    same_rows: bool = False,
    param_dtype: str | None = None,
    gamma: str | None = "noise",
    beta: str | None = "noise",
    dy: str = "noise",
    epsilon: float = USUAL_EPSILON,
    layouts: Mapping[str, str] | None = None,
) -> Call:
    """`gamma`, `beta` and `dy` name a style, or give the scale of noise as text.

    `skip` starts a mixture at a later kind of row.
    """
    count, width = math.prod(shape[:-1]), shape[-1]
    limits = Limits(FLOATS[dtype], width, epsilon)
    x = _rows(random, data, (min(count, 1) if same_rows else count, width), limits, skip)
    x = np.broadcast_to(x, (count, width))
    if epsilon < 1e-12:  # A subnormal would put its row beyond judgement.
        least = _dtypes.smallest_normal(limits.dtype)
        x = np.where((np.abs(x) < least) & (x != 0), np.copysign(least, x), x)
    styles = {"gamma": gamma, "beta": beta if OPS[op].centres else None}
    arrays = {name: _parameter(random, style, width) for name, style in styles.items() if style}
    rounded = {name: a.astype(FLOATS[param_dtype or dtype]) for name, a in arrays.items()}
    rounded["x"] = x.reshape(shape).astype(limits.dtype)
    layouts = dict(layouts or {})
    if OPS[op].forward:
        upstream = _upstream(random, dy, x, arrays.get("gamma", 1.0))
        if layouts.get("dy") == "broadcast":
            upstream[1:] = upstream[:1]
        rounded["dy"] = upstream.reshape(shape).astype(limits.dtype)
    if layouts.get("x") == "broadcast":
        rounded["x"][...] = rounded["x"].reshape(count, width)[0]
    independent = data == dy == "noise" and not same_rows and "broadcast" not in layouts.values()
    return Call(
        op,
        epsilon=epsilon,
        layouts={name: layout for name, layout in layouts.items() if name in rounded},
        noise=independent and max(count, width) <= 65536,
        **rounded,  # type: ignore[arg-type]
    )
