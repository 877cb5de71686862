"""The fixed cases for the norms. Each function yields the recipes of one check."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.random import Generator

from normcheck.reference._dtypes import FLOATS
from normcheck.suites._call import Call
from normcheck.suites._host.layouts import LAYOUTS
from normcheck.suites._norm_data import Limits, norm_call, offset_by
from normcheck.suites._ops import NORM_OPS, OPS, Op
from normcheck.suites._settings import Recipe, Settings

Shape = tuple[int, ...]
Recipes = Iterator[Recipe]

# The quick profile has few shapes, for kernels that compile once for each. Between them they
# have widths around every vector, warp and block size, real models' widths, and row counts with
# every small remainder.
# fmt: off
NARROW = [
    (3, 1), (5, 2), (1, 3), (1, 4), (2, 5), (14, 7), (16, 8), (15, 9), (7, 12), (13, 15), (17, 16),
    (6, 17), (13, 31), (32, 32), (13, 33), (9, 48), (11, 63), (64, 64), (13, 65), (10, 100),
    (8, 127), (16, 128), (13, 129), (3, 255), (16, 256), (7, 257), (6, 384), (8, 512), (4, 513),
    (16, 768), (3, 1000), (13, 1024), (4, 1025),
]
WIDE = [
    (4, 1536), (4, 2048), (3, 2050), (2, 3072), (4, 4096), (3, 4097), (2, 5120), (3, 5124),
    (2, 8192), (2, 12288), (2, 16384), (2, 16385), (1, 40000), (2, 65537),
]
TALL = [(129, 42), (300, 96), (2049, 16), (70001, 4)]
LARGE = [(8192, 64), (259, 1024), (1, 262147)]
RANKS = [(10,), (2, 3, 4), (2, 1, 3, 8)]
EMPTY = [(0, 8), (1, 0, 10)]
MODEL_WIDTHS = [
    192, 320, 640, 896, 1152, 1280, 1600, 2304, 2560, 3584, 6144, 6656, 7168, 10240, 11008, 14336,
    18432,
]
MORE_FOR_FULL = [
    *((1 + (7 * width) % 19, width) for width in range(1, 161)),
    *((3 + step, 2**power + step) for power in range(8, 17) for step in (-2, -1, 0, 1, 4, 8)),
    *((5, width) for width in MODEL_WIDTHS),
    *((2**power + step, 24) for power in range(5, 17) for step in (-1, 0, 1)),
    (4096, 768), (1031, 4099), (3, 2**20 + 1), (2**20 + 3, 3), (2, 3, 5, 7, 11), (3, 1, 1),
]
# fmt: on

# One shape for each path that a kernel is likely to have.
FEW = [(13, 33), (16, 768), (3, 4097)]
# A kernel's fastest path often takes only a model's width in bfloat16, and has faults of its own.
_FAST, _FAST_TALL = (4, 4096), (2049, 128)
_WIDE_AND_ALIGNED = (2, 129 * 1024)  # Vector code, on a row that several blocks or threads share.
# The blocks that huge inputs repeat. Their period is odd, so an offset that wraps lands on other
# values.
_BLOCK, _WIDE_BLOCK = (61, 72), (1021, 1020)


def pool(settings: Settings) -> list[Shape]:
    """Every shape of a case, and of a huge one's block."""
    more = MORE_FOR_FULL if settings.full else []
    others = [_FAST_TALL, _WIDE_AND_ALIGNED, _BLOCK, _WIDE_BLOCK]
    return [*NARROW, *WIDE, *TALL, *LARGE, *RANKS, *EMPTY, *more, *others]


def recipe(
    op: Op, dtype: str, shape: Shape, variant: str, data: Any = "noise", **options: Any
) -> Recipe:
    layout = next(iter(options.get("layouts", {}).values()), "")
    return Recipe(op.name, dtype, shape, variant, norm_call, layout, {"data": data, **options})


def _each(shapes: Iterable[Shape]) -> Iterator[tuple[Op, str, Shape]]:
    return product(NORM_OPS, FLOATS, dict.fromkeys(shapes))


def _each_in_turn(
    shapes: Sequence[Shape], count: int, settings: Settings
) -> Iterator[tuple[Op, str, Shape, int]]:
    """Every op, dtype and option below `count`; in the quick profile on one of the shapes each."""
    for op, (k, dtype), option in product(NORM_OPS, enumerate(FLOATS), range(count)):
        for shape in shapes if settings.full else [shapes[(k + option) % len(shapes)]]:
            yield op, dtype, shape, option


def _fast(shape: Shape, settings: Settings) -> Iterator[tuple[Op, str, Shape]]:
    return product(NORM_OPS, FLOATS if settings.full else ["bfloat16"], [shape])


def _is_16_bit(dtype: str) -> bool:
    return FLOATS[dtype].itemsize == 2


def values(settings: Settings) -> Recipes:
    shapes = list(dict.fromkeys(NARROW + WIDE + TALL + LARGE + MORE_FOR_FULL * settings.full))
    for op, dtype, (position, shape) in product(NORM_OPS, FLOATS, enumerate(shapes)):
        size = math.prod(shape)
        # The gold for float64 costs ten times as much.
        if dtype == "float64" and (size > 2**21 if settings.full else size > 2**16 or position % 2):
            continue
        parameters = _param_dtype(dtype, position)
        if dtype == "float32" or size <= 2**15 or (settings.full and size <= 2**21):
            yield recipe(op, dtype, shape, "noise", param_dtype=parameters)
        options = {"dy": "aligned", "param_dtype": parameters}
        yield recipe(op, dtype, shape, "mixed", "mixed", **options)
        if settings.strict and (size <= 2**17 + 2 or settings.full):
            yield recipe(op, dtype, shape, "extreme", "extreme", skip=shape[1], **options)
    for op, dtype, shape in _each([_WIDE_AND_ALIGNED]):
        if dtype != "float64" or settings.full:
            yield recipe(op, dtype, shape, "mixed", "mixed", dy="aligned")
    # A wide matrix has too few rows for every kind.
    for (op, dtype, shape), skip in product(_each([(4, 2048), (3, 5124)]), (3, 6, 9)):
        options = {"dy": "aligned", "param_dtype": _param_dtype(dtype, shapes.index(shape))}
        yield recipe(op, dtype, shape, f"mixed-{skip}", "mixed", skip=skip, **options)


def _param_dtype(dtype: str, position: int) -> str:
    """On each shape, one of the two 16-bit dtypes has float32 parameters. They take turns."""
    return "float32" if dtype == ("float16", "bfloat16")[position % 2] else dtype


def ranks(settings: Settings) -> Recipes:
    return (recipe(op, dtype, shape, "noise") for op, dtype, shape in _each(RANKS + EMPTY))


def column_sums(settings: Settings) -> Recipes:
    """Equal rows and a constant dy: a lost row or a narrow sum has nothing to hide behind."""
    for op, dtype, shape in _each([*TALL, (8192, 64)]):
        if op.forward and (dtype != "float64" or shape[0] < 8192 or settings.full):
            # In float16, a sum of 70001 ones would overflow.
            dy = "all-1" if shape[0] < 60000 else "all-0.125"
            yield recipe(op, dtype, shape, "ones", same_rows=True, dy=dy)
            if shape[0] < 8192 or settings.full:
                wide = "float32" if _is_16_bit(dtype) else None
                yield recipe(
                    op, dtype, shape, "tenths", same_rows=True, dy="all-0.1", param_dtype=wide
                )
    for op, dtype, shape in [*_each([*TALL, (259, 1024)]), *_fast(_FAST_TALL, settings)]:
        if op.forward and (dtype in ("float32", "bfloat16") or settings.full):
            yield Recipe(op.name, dtype, shape, "last-rows", _last_rows, options={}, any_dtype=True)


def _last_rows(random: Generator, op: str, dtype: str, shape: Shape, **options: Any) -> Call:
    """Only a few rows have a dy, so that each is a large part of the sum, however tall x is."""
    call = norm_call(random, op, dtype, shape, **options)
    assert call.dy is not None
    row = np.arange(call.rows).reshape(*shape[:-1], 1)
    used = np.isin(row, [0, call.rows // 2, call.rows - 2, call.rows - 1])
    return call.but(dy=np.where(used, call.dy, 0).astype(call.dy.dtype), noise=False)


def offsets(settings: Settings) -> Recipes:
    for op, dtype, shape in _each([(13, 15), (16, 256)]):
        most = Limits(FLOATS[dtype], shape[1], 1e-5).offset
        if settings.strict and not _is_16_bit(dtype):
            most = 1e6 if dtype == "float32" else 1e14
        powers = range(0, 15, 2 if dtype == "float64" else 1)
        ladder = [1, 3, 10, 30, 100] if _is_16_bit(dtype) else [10**power for power in powers]
        for sigmas in ladder:
            if op.centres and sigmas <= max(most, 30):
                yield recipe(
                    op, dtype, shape, f"offset-{sigmas:g}", offset_by(sigmas), dy="aligned"
                )
    # At standard these are judged for being finite, which a negative variance is not.
    widest = [shape for shape in WIDE if shape[1] >= 8192]
    for op, shape in product(NORM_OPS, [(13, 1024), (4, 4096), *widest]):
        if op.centres and (not op.forward or (settings.strict and shape not in widest)):
            yield recipe(op, "float32", shape, "offset-100000", offset_by(1e5))


def epsilons(settings: Settings) -> Recipes:
    choices = [0.0, 1e-12, 1e-6, 1e-3, 0.5, 1e-20]
    for op, dtype, shape, option in _each_in_turn(
        [(13, 33), (13, 1024), (14, 7)], len(choices), settings
    ):
        epsilon = choices[option]
        yield recipe(op, dtype, shape, f"epsilon-{epsilon:g}", "mixed", epsilon=epsilon)
        if settings.strict:
            yield recipe(
                op, dtype, shape, f"extreme-epsilon-{epsilon:g}", "extreme", epsilon=epsilon
            )


def parameters(settings: Settings) -> Recipes:
    for op, dtype, shape in [*_each(FEW), *_fast(_FAST, settings)]:
        for gamma, beta in [("noise", None), (None, "noise"), (None, None)]:
            if op.centres or not (gamma or beta):
                variant = "only-gamma" if gamma else "only-beta" if beta else "no-parameters"
                yield recipe(op, dtype, shape, variant, gamma=gamma, beta=beta)
    styles: list[dict[str, str]] = [
        {"gamma": "some-zero"},
        {"gamma": "zeros"},
        {"gamma": "ones"},
        {"gamma": "nearly-ones", "beta": "zeros"},
        {"gamma": "1000", "beta": "0.001"},
        {"gamma": "0.001", "beta": "zeros"},
        {"beta": "1000"},
        {"dy": "some-zero"},
        {"dy": "all-0"},
        {"dy": "0.0002"},
        {"dy": "1000"},
    ]
    on_fast_path = [(*each, 0) for each in _fast(_FAST, settings)]
    for op, dtype, shape, option in [*_each_in_turn(FEW[:2], len(styles), settings), *on_fast_path]:
        style = styles[option]
        if (op.forward or "dy" not in style) and (op.centres or list(style) != ["beta"]):
            variant = "-".join(f"{name}-{value}" for name, value in style.items())
            yield recipe(op, dtype, shape, variant, **style)


def layouts(settings: Settings) -> Recipes:
    choices = [
        ("x", layout) for layout in LAYOUTS if layout not in ("permuted", "cropped", "expanded")
    ]
    choices += [("dy", layout) for layout in ("misaligned", "padded", "transposed", "broadcast")]
    choices += [
        (name, layout) for name in ("gamma", "beta") for layout in ("misaligned", "stepped")
    ]
    for op, dtype, shape, option in _each_in_turn([(16, 128), (13, 33)], len(choices), settings):
        name, layout = choices[option]
        # Only a width that fills whole vectors takes the path that needs alignment.
        shape = (16, 128) if layout in ("misaligned", "padded") and not settings.full else shape
        if name in op.arguments:
            yield recipe(op, dtype, shape, f"{name}-{layout}", layouts={name: layout})
    for op, dtype in product(NORM_OPS, FLOATS):
        for shape, layout in [
            ((2, 3, 4), "permuted"),
            ((4, 4096), "misaligned"),
            ((4, 4096), "sliced"),
        ]:
            yield recipe(op, dtype, shape, f"both-{layout}", layouts={"x": layout, "dy": layout})
    for op, dtype, shape in [*_each([(16, 128)]), *_fast(_FAST, settings)]:
        if op.forward:
            yield recipe(op, dtype, shape, "dy-expanded", dy="all-1", layouts={"dy": "expanded"})
    # A vector path has to look at the address of each.
    for (op, dtype, shape), name in product(_fast(_FAST, settings), ("x", "dy", "gamma", "beta")):
        if name in op.arguments and (name != "x" or op.forward):
            yield recipe(op, dtype, shape, f"{name}-misaligned", layouts={name: "misaligned"})


def sequences(settings: Settings) -> Recipes:
    yield from small(settings)
    for op, dtype, shape, _ in _each_in_turn([(3, 4097), (8, 512), (16, 768)], 1, settings):
        if dtype in ("float32", "bfloat16") or settings.full:
            yield recipe(op, dtype, shape, "")
    yield from (recipe(*each, "") for each in _fast(_FAST, settings))


def all_paths(settings: Settings) -> Recipes:
    """Shapes that one thread takes, and shapes that several share by rows or by columns."""
    shapes = [*FEW, (2049, 16), (2, 65537), (259, 1024)]
    for op, dtype, shape in _each(shapes):
        if dtype == "float32" or shape in FEW[:2] or settings.full:
            yield recipe(op, dtype, shape, "")


def small(settings: Settings) -> Recipes:
    """Every dtype gets a width of whole vectors: many kernels take no other."""
    for op, dtype, shape in _each([(13, 33), (16, 128)]):
        if shape == (16, 128) or dtype in ("float32", "float16") or settings.full:
            yield recipe(op, dtype, shape, "")


def huge(settings: Settings) -> Recipes:
    sizes = [("float32", _BLOCK, 5 * 2**20)]
    if settings.full:
        sizes += [("float32", _BLOCK, 2**25), ("float16", _WIDE_BLOCK, 2**31)]
    for op, (dtype, (rows, width), elements) in product(NORM_OPS, sizes):
        yield tiled(op, dtype, (rows, width), elements // width + rows)


def tiled(op: Op, dtype: str, block: Shape, rows: int, **options: Any) -> Recipe:
    """Enough copies of a block, by default of noise, to have more than so many rows."""
    tiles = rows // block[0] + 1
    shape, options = (block[0] * tiles, *block[1:]), options | {"tiles": tiles}
    variant = f"tiled-{options['data']}" if "data" in options else "tiled"
    return Recipe(op.name, dtype, shape, variant, _tiled, options=options, any_dtype=True)


def _tiled(
    random: Generator, op: str, dtype: str, shape: Shape, tiles: int, **options: Any
) -> Call:
    block = (shape[0] // tiles, *shape[1:])
    return norm_call(random, op, dtype, block, dy="0.01", **options).but(tiles=tiles)


def gradients(settings: Settings) -> Recipes:
    return (r for r in sequences(settings) if OPS[r.op].forward)


def reshaped(original: Recipe, shape: Shape) -> Recipe:
    return replace(recipe(OPS[original.op], original.dtype, shape, ""), seed=original.seed)
