"""The fixed cases for the reductions, and their data."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.random import Generator

from normcheck.reference import ALLOWED_NORMS, ALLOWED_REDUCTIONS, _dtypes
from normcheck.reference._dtypes import FLOATS, Array
from normcheck.suites import _marks
from normcheck.suites._call import Call
from normcheck.suites._settings import Recipe, Settings

Shape = tuple[int, ...]
Recipes = Iterator[Recipe]
Kind = Callable[[Generator, int, np.dtype[Any]], Array]

NAMES = ALLOWED_REDUCTIONS + ALLOWED_NORMS
INTEGERS = ["bool", "int8", "uint8", "int16", "int32", "int64"]

# All but the scalar and the odd one are shapes of the norms' pool too.
SMALL = [(), (1, 3), (2, 3, 4), (13, 33)]
LARGE = [(3, 4097), (1, 262147), (4, 4096)]
MORE_FOR_FULL = [
    (size,)
    for size in (*range(1, 70), *(2**p + k for p in range(7, 21) for k in (-1, 0, 1)), 2**24 + 5)
]
_EMPTY, _WHOLE_VECTORS = (0, 8), (16, 128)
_RAGGED_BLOCK, _ALIGNED_BLOCK = LARGE[1:]  # What huge inputs repeat.
_LARGEST_JUDGED = (1025, 2048)  # Level standard already lets a variance be off by half.


def _edges(random: Generator, size: int, dtype: np.dtype[Any]) -> Array:
    """The extremes, and much of the sum, lie in the first and last few elements."""
    values = random.standard_normal(size) / size
    values[-2:] = [-9, 20][-size:]
    values[:1] = 5
    return values


def _factors(random: Generator, size: int, dtype: np.dtype[Any]) -> Array:
    """Mostly 1 and -1, so that no partial product can overflow."""
    values = random.choice([-1.0, 1.0], size)
    places = np.r_[random.integers(size, size=30), 0, size - 1]
    values[places] *= 2 ** random.uniform(-1, 1, places.size)
    return values


def _offset(random: Generator, size: int, dtype: np.dtype[Any]) -> Array:
    return random.standard_normal(size) + min(
        0.1 / _dtypes.roundoff(dtype), 3e4 ** (dtype.itemsize / 4)
    )


def _there_and_back(random: Generator, size: int, dtype: np.dtype[Any]) -> Array:
    """Any run of these overflows or underflows, while their product is near 1."""
    top = math.sqrt(_dtypes.largest(dtype)) / 2
    values = _factors(random, size, dtype)
    half = min(size // 2, 64)
    values[:half] *= 2 ** math.floor(math.log2(top))
    values[size - half :] /= 2 ** math.floor(math.log2(top))
    return values


def _cancelling(random: Generator, size: int, dtype: np.dtype[Any]) -> Array:
    sizes = random.uniform(0.5, 0.9, size // 2) * _dtypes.largest(dtype)
    return np.r_[sizes, -sizes, np.ones(size % 2)]


def _swamped(random: Generator, size: int, dtype: np.dtype[Any]) -> Array:
    return np.r_[1.0, np.full(size - 1, 0.99 * _dtypes.roundoff(dtype))]


KINDS: dict[str, Kind] = {
    "noise": lambda random, size, dtype: random.standard_normal(size) + 0.3,
    "drifting": lambda random, size, dtype: random.standard_normal(size) + np.linspace(-2, 6, size),
    "edges": _edges,
    "reversed-edges": lambda random, size, dtype: -_edges(random, size, dtype),
    "negative": lambda random, size, dtype: -1 - random.random(size),
    "positive": lambda random, size, dtype: 1 + random.random(size),
    "constant": lambda random, size, dtype: np.full(size, 0.1),
    "offset": _offset,
    "big": lambda r, size, dtype: r.uniform(-0.5, 1, size) * (6e4 if dtype == np.float16 else 1e14),
    "small": lambda r, size, dtype: (
        r.uniform(-1, 2, size) * (1e-3 if dtype == np.float16 else 1e-10)
    ),
    "factors": _factors,
    "zero-factor": lambda r, size, dtype: _factors(r, size, dtype) * (np.arange(size) != size // 2),
    "largest": lambda r, size, dtype: r.uniform(0.5, 1, size) * _dtypes.largest(dtype),
    "root-largest": lambda r, size, dtype: r.uniform(-1, 1, size) * _dtypes.largest(dtype) ** 0.5,
    "smallest": lambda r, size, dtype: r.uniform(1, 999, size) * _dtypes.smallest_normal(dtype),
    "few-steps": lambda r, size, dtype: (
        1.5 + r.integers(3, size=size) * 2 * _dtypes.roundoff(dtype)
    ),
    "cancelling": _cancelling,
    "swamped": _swamped,
    "there-and-back": _there_and_back,
}
_STRICT_KINDS = ["largest", "root-largest", "smallest", "few-steps", "cancelling", "swamped"]


def _integers(random: Generator, size: int, dtype: np.dtype[Any], kind: str) -> Array:
    if dtype.kind == "b":
        return np.asarray(random.random(size) < (2 if kind == "factors" else 0.8))
    info = np.iinfo(dtype)
    if kind == "factors":
        values = random.choice([1, -1 if info.min else 1], size).astype(dtype)
        values[random.integers(size, size=12)] = 7
        return values
    low, high = (
        (info.min, info.max) if kind == "edges" else (max(info.min, -(10**6)), min(info.max, 10**6))
    )
    values = random.integers(low, high, size, dtype, endpoint=True)
    if kind == "edges":
        values[[0, -1]] = info.min, info.max - 1
    return values


def _call(
    random: Generator,
    op: str,
    dtype: str,
    shape: Shape,
    name: str,
    abs: bool,
    kind: str,
    layout: str,
) -> Call:
    size, kind_of_number = math.prod(shape), np.dtype(dtype)
    if not size:
        values = np.empty(0)
    elif dtype in FLOATS:
        values = KINDS[kind](random, size, kind_of_number)
    else:
        values = _integers(random, size, kind_of_number, kind)
    x = values.astype(kind_of_number).reshape(shape)
    return Call(op, x, reduction=name, abs=abs, layouts={"x": layout} if layout else {})


def recipe(
    name: str, abs: bool, dtype: str, shape: Shape, kind: str = "", layout: str = ""
) -> Recipe:
    kind = kind or usual_kind(name)
    options = {"name": name, "abs": abs, "kind": kind, "layout": layout}
    variant = "-".join(filter(None, (f"{'abs_' * abs}{name}", kind, layout)))
    return Recipe("reduce", dtype, shape, variant, _call, layout, options)


def _in_any_dtype(recipe: Recipe) -> Recipe:
    return replace(recipe, any_dtype=True)


def pool(settings: Settings) -> list[Shape]:
    """The shape of every case that is not huge."""
    more = MORE_FOR_FULL if settings.full else []
    return [*SMALL, *LARGE, _EMPTY, _WHOLE_VECTORS, _LARGEST_JUDGED, *more]


def integer_dtypes(settings: Settings) -> list[str]:
    return INTEGERS + (["uint16", "uint32", "uint64"] if settings.full else [])


def usual_kind(name: str) -> str:
    return "factors" if name == "prod" else "noise"


def standard_kinds(name: str) -> list[str]:
    if name == "prod":
        return ["factors", "zero-factor"]
    own = {"min": ["positive"], "max": ["negative"], "std": ["offset"], "variance": ["offset"]}
    return [
        "noise",
        "edges",
        "reversed-edges",
        "drifting",
        "constant",
        "big",
        "small",
        *own.get(name, []),
    ]


def values(settings: Settings) -> Recipes:
    more = MORE_FOR_FULL if settings.full else []
    for name, dtype, shape in product(NAMES, FLOATS, SMALL + LARGE + more):
        kinds = standard_kinds(name)
        every_kind = shape == (13, 33) or (shape == (1, 3) and dtype == "float32")
        if (
            dtype != "float32"
            and shape in (*SMALL[:3], LARGE[1], (2**24 + 5,))
            and not (settings.full and shape in SMALL)
        ):
            continue
        for kind in kinds if every_kind else kinds[:1] if shape in SMALL else kinds[1:4] or kinds:
            yield _in_any_dtype(recipe(name, False, dtype, shape, kind if shape else "negative"))
        if shape == (13, 33) or (dtype == "float32" and shape not in LARGE[1:]):
            yield recipe(name, True, dtype, shape, "" if shape else "negative")
        if settings.strict and shape in ((13, 33), LARGE[0]):
            for kind in ["there-and-back"] if name == "prod" else _STRICT_KINDS:
                yield recipe(name, False, dtype, shape, kind)


def huge(settings: Settings) -> Recipes:
    """Beyond 65535 blocks of 256 threads, which is where grids are often capped."""
    dtypes = FLOATS if settings.full else ["float32"]
    for name, dtype, block in product(NAMES, dtypes, (_RAGGED_BLOCK, _ALIGNED_BLOCK)):
        yield from (_marked(name, False, dtype, block, 2**24, kind) for kind in _marks.kinds(name))
    for name in NAMES:
        kind = _marks.kinds(name)[0]
        yield _marked(name, True, "bfloat16", _ALIGNED_BLOCK, 2**24, kind)
        if settings.full:
            yield _marked(name, False, "float16", _RAGGED_BLOCK, 2**31, kind)
        if name in _marks.SUMS:  # Marks say little of how parts are merged.
            yield _in_any_dtype(recipe(name, False, "float32", _LARGEST_JUDGED, "drifting"))


def _marked(name: str, abs: bool, dtype: str, block: Shape, elements: int, kind: str) -> Recipe:
    tiles = elements // math.prod(block) + 3
    shape, variant = (block[0] * tiles, *block[1:]), f"{'abs_' * abs}{name}-{kind}"
    options = {"tiles": tiles, "name": name, "kind": kind, "abs": abs}
    return Recipe("reduce", dtype, shape, variant, _marked_call, options=options, any_dtype=True)


def _marked_call(
    random: Generator, op: str, dtype: str, shape: Shape, tiles: int, **options: Any
) -> Call:
    return _marks.marked_call(random, dtype, (shape[0] // tiles, *shape[1:]), tiles, **options)


def integers(settings: Settings) -> Recipes:
    for name, dtype in product(NAMES, integer_dtypes(settings)):
        yield recipe(name, False, dtype, (13, 33))
        if name != "prod" and dtype != "bool":
            yield recipe(name, False, dtype, (13, 33), "edges")
            if dtype.startswith("int"):
                yield recipe(name, True, dtype, (13, 33), "edges")


def empty(settings: Settings) -> Recipes:
    for name, dtype in product(NAMES, FLOATS):
        yield recipe(name, False, dtype, _EMPTY, "noise")


def layouts(settings: Settings) -> Recipes:
    choices = ["misaligned", "padded", "stepped", "transposed", "reversed"]
    return (
        _in_any_dtype(recipe(name, False, "float32", (13, 33), "", layout))
        for name, layout in product(NAMES, choices)
    )


def sequences(settings: Settings) -> Recipes:
    dtypes = FLOATS if settings.full else ["float32"]
    for name, dtype, shape in product(NAMES, dtypes, [(13, 33), _WHOLE_VECTORS]):
        yield _in_any_dtype(recipe(name, False, dtype, shape))


def all_paths(settings: Settings) -> Recipes:
    yield from sequences(settings)
    large = LARGE[1 if settings.strict else 0]
    yield from (_in_any_dtype(recipe(name, False, "float32", large)) for name in NAMES)
    yield from (recipe(name, False, "bfloat16", (13, 33)) for name in NAMES)


def every_dtype(settings: Settings) -> Recipes:
    """Each dtype has its own bits for NaN and infinity, and often its own code."""
    yield from all_paths(settings)
    if not settings.full:
        for name, dtype in product(NAMES, ("float16", "float64")):
            yield recipe(name, False, dtype, (13, 33))
