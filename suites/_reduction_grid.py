"""The fixed cases for the reductions. Each function yields the recipes of one check."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.random import Generator

from normcheck.reference import ALLOWED_NORMS, ALLOWED_REDUCTIONS
from normcheck.reference._dtypes import FLOATS
from normcheck.suites import _marks
from normcheck.suites._call import Call
from normcheck.suites._reduction_data import reduction_call
from normcheck.suites._settings import Recipe, Settings

Shape = tuple[int, ...]
Recipes = Iterator[Recipe]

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
_LARGE_MATRIX = (259, 1024)

_ONE_SIGN = {"min": "positive", "max": "negative"}  # A zero from padding would win.
_STRICT_KINDS = ["largest", "root-largest", "smallest", "few-steps", "cancelling", "swamped"]
# 2^24 of these pass 2^31, and the last 2^32. Level standard can tell only a wrap to below zero.
_BYTES = [("int8", "offset"), ("uint8", "noise"), ("uint8", "offset")]
_NON_FINITE_KINDS = [
    *("all-infinite", "all-minus-infinite", "two-infinities", "opposite-infinities"),
    *("zero-and-infinity", "zero-and-nan"),
]


def recipe(
    name: str, abs: bool, dtype: str, shape: Shape, kind: str = "", layout: str = ""
) -> Recipe:
    kind = kind or usual_kind(name)
    options = {"name": name, "abs": abs, "kind": kind, "layout": layout}
    variant = "-".join(filter(None, (f"{'abs_' * abs}{name}", kind, layout)))
    return Recipe("reduce", dtype, shape, variant, reduction_call, layout, options)


def _in_any_dtype(recipe: Recipe) -> Recipe:
    return replace(recipe, any_dtype=True)


def pool(settings: Settings) -> list[Shape]:
    """The shape of every case that is not huge."""
    more = MORE_FOR_FULL if settings.full else []
    return [*SMALL, *LARGE, _EMPTY, _WHOLE_VECTORS, _LARGEST_JUDGED, _LARGE_MATRIX, *more]


def integer_dtypes(settings: Settings) -> list[str]:
    return INTEGERS + (["uint16", "uint32", "uint64"] if settings.full else [])


def usual_kind(name: str) -> str:
    return "factors" if name == "prod" else "noise"


def standard_kinds(name: str) -> list[str]:
    if name == "prod":
        return ["factors", "zero-factor"]
    own = (_ONE_SIGN | {"std": "offset", "variance": "offset"}).get(name)
    return [
        "noise",
        "edges",
        "reversed-edges",
        "drifting",
        "constant",
        "big",
        "small",
        *([own] if own else []),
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
            yield from (recipe(name, False, dtype, shape, kind) for kind in _strict_kinds(name))


def _strict_kinds(name: str) -> list[str]:
    return ["there-and-back"] if name == "prod" else _STRICT_KINDS


def paths(settings: Settings) -> Recipes:
    """Dtypes and kinds of data, on inputs that several blocks or threads share."""
    for (name, sign), dtype in product(_ONE_SIGN.items(), FLOATS):
        for kind in (sign, "minus-zero-on-top", "minus-zeros"):
            yield recipe(name, False, dtype, _ALIGNED_BLOCK, kind)
    for name in NAMES:
        for dtype in ("float16", "bfloat16"):
            yield recipe(name, False, dtype, _RAGGED_BLOCK, standard_kinds(name)[1])
        for kind in _strict_kinds(name) if settings.strict else ():
            yield _in_any_dtype(recipe(name, False, "float32", _RAGGED_BLOCK, kind))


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
    for name in ("sum", "mean"):
        yield from (_long_sum_of_bytes(name, *each) for each in _BYTES)


def _tiled(block: Shape, elements: int) -> tuple[Shape, int]:
    tiles = elements // math.prod(block) + 3
    return (block[0] * tiles, *block[1:]), tiles


def _long_sum_of_bytes(name: str, dtype: str, kind: str) -> Recipe:
    shape, tiles = _tiled(_RAGGED_BLOCK, 2**24)
    own = recipe(name, False, dtype, shape, kind)
    return replace(own, options={**(own.options or {}), "tiles": tiles})


def _marked(name: str, abs: bool, dtype: str, block: Shape, elements: int, kind: str) -> Recipe:
    (shape, tiles), variant = _tiled(block, elements), f"{'abs_' * abs}{name}-{kind}"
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
        if dtype != "bool":
            own = (_ONE_SIGN | {"prod": "many-factors"}).get(name, "offset")
            if own != "negative" or dtype.startswith("int"):
                yield recipe(name, False, dtype, (13, 33), own)
        # Narrow integers are often summed in narrow lanes, which overflow only after many terms.
        if name in _marks.SUMS and np.dtype(dtype).itemsize <= 2:
            yield recipe(name, False, dtype, _RAGGED_BLOCK, "offset")


def empty(settings: Settings) -> Recipes:
    for name, dtype in product(NAMES, FLOATS):
        yield recipe(name, False, dtype, _EMPTY, "noise")


def layouts(settings: Settings) -> Recipes:
    """Only whole vectors take the path that needs alignment, and only large inputs are split."""
    choices = [
        ("float32", (13, 33), ["misaligned", "padded", "stepped", "transposed", "reversed"]),
        ("float32", _WHOLE_VECTORS, ["broadcast"]),
        ("float32", (2, 3, 4), ["permuted", "cropped"]),
        *((dtype, _WHOLE_VECTORS, ["misaligned", "sliced"]) for dtype in FLOATS),
        ("float32", _LARGE_MATRIX, ["misaligned", "sliced"]),
    ]
    for name, (dtype, shape, own) in product(NAMES, choices):
        yield from (_in_any_dtype(recipe(name, False, dtype, shape, "", layout)) for layout in own)


def sequences(settings: Settings) -> Recipes:
    dtypes = FLOATS if settings.full else ["float32"]
    for name, dtype, shape in product(NAMES, dtypes, [(13, 33), _WHOLE_VECTORS]):
        yield _in_any_dtype(recipe(name, False, dtype, shape))


def workspaces(settings: Settings) -> Recipes:
    for name, dtype in product(NAMES, FLOATS if settings.full else ["float32"]):
        yield _in_any_dtype(recipe(name, False, dtype, _RAGGED_BLOCK))


def all_paths(settings: Settings) -> Recipes:
    yield from sequences(settings)
    large = LARGE[1 if settings.strict else 0]
    yield from (_in_any_dtype(recipe(name, False, "float32", large)) for name in NAMES)
    if not settings.full:
        yield from (recipe(name, False, "bfloat16", (13, 33)) for name in NAMES)


def shared_by_threads(settings: Settings) -> Recipes:
    yield from all_paths(settings)
    for name in _marks.SUMS:
        yield _in_any_dtype(recipe(name, False, "float32", _LARGEST_JUDGED))


def every_path(settings: Settings) -> Recipes:
    """Each dtype has its own bits for NaN and infinity, and abs and a merge their own code."""
    yield from all_paths(settings)
    for name in NAMES:
        yield _in_any_dtype(recipe(name, True, "float32", (13, 33)))
        if not settings.strict and name in ("min", "max"):
            yield _in_any_dtype(recipe(name, False, "float32", _RAGGED_BLOCK))
    if not settings.full:
        for name, dtype in product(NAMES, ("float16", "float64")):
            yield recipe(name, False, dtype, (13, 33))


def non_finite(settings: Settings) -> Recipes:
    dtypes = FLOATS if settings.full else ["float32", "float16"]
    for name, dtype, kind in product(NAMES, dtypes, _NON_FINITE_KINDS):
        yield _in_any_dtype(recipe(name, False, dtype, (13, 33), kind))
