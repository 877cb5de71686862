"""Cases for the norms that combine a size with a dtype or a setting.

Real kernels choose their code by rows, width and dtype together, and each path has faults of its
own. The other grids vary one of those at a time, mostly on small inputs.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from normcheck.reference._dtypes import FLOATS
from normcheck.suites._norm_data import with_one_nan
from normcheck.suites._norm_grid import Recipes, Shape, recipe, tiled
from normcheck.suites._ops import NORM_OPS, Op
from normcheck.suites._settings import Settings
from normcheck.suites._usages import GRAD_MODE, USAGES

_TALL, _WIDE, _WIDEST = (515, 256), (2, 8192), (2, 65537)
_WHOLE_WARPS_ONLY = [(3, 896), (2, 6272)]  # Multiples of 128, and of no larger block.
_SEQUENCES = (2, 3, 1024)
_GROWN = (523, 512)  # No other tall case has this width, so none has sized a workspace for it.
# Large inputs repeat these. Few GPUs have a multiple of 31 or 61 multiprocessors, so a persistent
# block meets other values in each of its rows.
_WIDE_BLOCK, _NARROW_BLOCK = (31, 8192), (61, 32)

POOL: list[Shape] = [_TALL, _WIDE, _WIDEST, *_WHOLE_WARPS_ONLY, _SEQUENCES, _GROWN]


def paths(settings: Settings) -> Recipes:
    return (replace(each, any_dtype=True) for op in NORM_OPS for each in _of(op, settings))


def large(settings: Settings) -> Recipes:
    """For the checks of bits. In 16 bits, only a few of many values show another rounding."""
    for op, dtype in product(NORM_OPS, ("float32", "float16")):
        yield tiled(op, dtype, _WIDE_BLOCK, 2**9)


def workspaces(settings: Settings) -> Recipes:
    """Inputs that blocks or threads share, by rows or by columns, with memory for their parts."""
    for op, dtype in product(NORM_OPS, FLOATS if settings.full else ["float32", "bfloat16"]):
        yield replace(recipe(op, dtype, _GROWN, ""), any_dtype=True)
        if dtype == "float32" or settings.full:
            yield replace(recipe(op, dtype, _WIDEST, ""), any_dtype=True)
        if settings.full:
            yield tiled(op, dtype, _WIDE_BLOCK, 2**9)


def usages(settings: Settings) -> Recipes:
    inputs = [("float32", (16, 128)), ("bfloat16", _TALL), ("bfloat16", _WIDE)]
    if settings.full:
        inputs = list(product(FLOATS, [(13, 33), (16, 128), _TALL, _WIDE]))
    for op, (dtype, shape), (name, usage) in product(NORM_OPS, inputs, USAGES.items()):
        # A stand-in keeps what is named here. Without a parameter, nothing can be frozen.
        needed = {"gamma": "noise"} if usage.frozen else {}
        if usage.frozen in (("gamma",), ("beta",)):
            needed["beta"] = "noise"
        if op.forward and name != GRAD_MODE and (op.centres or "beta" not in needed):
            yield replace(recipe(op, dtype, shape, name, **needed), usage=name, any_dtype=True)


def _of(op: Op, settings: Settings) -> Recipes:
    for dtype in FLOATS:
        if dtype != "float64" or settings.full:
            parameters = "float32" if dtype == "float16" else None
            yield tiled(op, dtype, _WIDE_BLOCK, 2**9, param_dtype=parameters)
    for data in ["mixed", "extreme"] if settings.strict else ["mixed"]:
        yield tiled(op, "float32", _WIDE_BLOCK, 2**9, data=data)
    if settings.strict:
        yield recipe(op, "float32", _WIDEST, "largest", "largest")
    for dtype, shape in [("bfloat16", _TALL), *product(FLOATS, [_WIDE])]:
        yield recipe(op, dtype, shape, "one-nan", with_one_nan)
    for dtype in FLOATS if settings.full else ["bfloat16", "float32"]:
        for shape in _WHOLE_WARPS_ONLY:
            yield recipe(op, dtype, shape, "mixed", "mixed", dy="aligned")
    for dtype in FLOATS if settings.full else ["bfloat16"]:
        for shape, (variant, options) in product((_TALL, _WIDE), _settings(op)):
            yield recipe(op, dtype, shape, variant, **options)
        yield recipe(op, dtype, _SEQUENCES, "noise")
        yield recipe(op, dtype, _SEQUENCES, "both-cropped", layouts=_both("cropped"))
        yield tiled(op, dtype, _NARROW_BLOCK, 2**16)
    if settings.full:
        yield tiled(op, "bfloat16", _WIDE_BLOCK, 2**12, param_dtype="float32")


def _settings(op: Op) -> Iterator[tuple[str, dict[str, Any]]]:
    yield "epsilon-0.5", {"epsilon": 0.5}
    yield "both-sliced", {"layouts": _both("sliced")}
    if op.forward:
        yield "gamma-some-zero", {"gamma": "some-zero"}
        yield "dy-sliced", {"layouts": {"dy": "sliced"}}
    if op.centres:
        yield "only-gamma", {"gamma": "noise", "beta": None}
        yield "only-beta", {"gamma": None, "beta": "noise"}
    else:
        yield "no-parameters", {"gamma": None}


def _both(layout: str) -> dict[str, str]:
    return {"x": layout, "dy": layout}
