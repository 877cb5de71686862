"""For a case that a candidate declines, the nearest one that it accepts.

Most checks run on a few shapes and one setting. Without stand-ins, a kernel for one model's width,
or for float32 parameters, would decline those checks whole and conform with any fault they find.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from normcheck.reference._dtypes import FLOATS
from normcheck.suites import _norm_grid, _reduction_grid
from normcheck.suites._norm_data import USUAL_EPSILON
from normcheck.suites._ops import OPS
from normcheck.suites._settings import Recipe, Settings

Shape = tuple[int, ...]
Found = Mapping[tuple[str, str], Mapping[str, Any]]
"""For each op and dtype that is accepted at all, the fields of its _Scope."""

_DTYPES = ("bfloat16", "float16", "float32", "float64")  # A huge case needs the least memory first.
_TILED_ELEMENTS = 2**24  # Up to this size, a tiled case that is made wider keeps its rows.


@dataclass(frozen=True)
class _Scope:
    param_dtypes: list[str]
    absent: list[str]
    """The parameters that it cannot be given."""
    epsilon: float
    stand_ins: dict[Shape, Shape]
    """For each shape that it declines."""


def question(ops: Iterable[str], settings: Settings) -> dict[str, Any]:
    """The arguments of _host/scope.py, whose answer makes a StandIns."""
    pools = {}
    for op in ops:
        is_reduction = "reduction" in OPS[op].arguments
        shapes = (_reduction_grid if is_reduction else _norm_grid).pool(settings)
        for dtype in [*FLOATS, *(_reduction_grid.integer_dtypes(settings) if is_reduction else [])]:
            pools[op, dtype] = shapes
    widths = {shape[-1] for shape in _norm_grid.pool(Settings())} | {*_norm_grid.MODEL_WIDTHS}
    return {"pools": pools, "widths": sorted(widths)}


class StandIns:
    def __init__(self, found: Found) -> None:
        self.found = found
        self._scopes = {key: _Scope(**fields) for key, fields in found.items()}

    def beside(self, recipes: Iterable[Recipe]) -> Iterator[Recipe]:
        """The stand-ins that are not among the recipes already."""
        known = {recipe.case_id(""): recipe for recipe in recipes}
        for recipe in map(self.of, list(known.values())):
            if recipe.case_id("") not in known:
                known[recipe.case_id("")] = recipe
                yield recipe

    def shape(self, op: str, dtype: str, shape: Shape) -> Shape:
        scope = self._scopes.get((op, dtype))
        return scope.stand_ins.get(shape, shape) if scope else shape

    def of(self, recipe: Recipe) -> Recipe:
        """The recipe itself, if it needs no stand-in or has none."""
        dtypes = (recipe.dtype, *(_DTYPES if recipe.any_dtype else ()))
        dtype = next((d for d in dtypes if (recipe.op, d) in self._scopes), None)
        if dtype is None or recipe.options is None or recipe.shape is None:
            return recipe
        scope, options = self._scopes[recipe.op, dtype], dict(recipe.options)
        if any(options.get(name) or name in options.get("layouts", ()) for name in scope.absent):
            return recipe
        shape, tiles = recipe.shape, options.get("tiles")
        if tiles:
            shape, options["tiles"] = _retiled(shape, tiles, scope.stand_ins)
        else:
            shape = self.shape(recipe.op, dtype, shape)
        words = [recipe.variant]
        for name, value, word in _changes(recipe.op, dtype, options, scope):
            options[name] = value
            words.append(word)
        variant = "-".join(filter(None, words))
        other = replace(recipe, dtype=dtype, shape=shape, variant=variant, options=options)
        return recipe if other == recipe else other


def _changes(
    op: str, dtype: str, options: Mapping[str, Any], scope: _Scope
) -> Iterator[tuple[str, Any, str]]:
    """Options to set, each with its part of the case's id. What a case is about stays as it is."""
    if "gamma" not in OPS[op].arguments:
        return
    for name in scope.absent:
        if name not in options and (name == "gamma" or OPS[op].centres):
            yield name, None, f"no-{name}"
    if (options.get("param_dtype") or dtype) not in scope.param_dtypes:
        yield "param_dtype", scope.param_dtypes[0], f"{scope.param_dtypes[0]}-parameters"
    if "epsilon" not in options and scope.epsilon != USUAL_EPSILON:
        yield "epsilon", scope.epsilon, f"epsilon-{scope.epsilon:g}"


def _retiled(shape: Shape, tiles: int, stand_ins: Mapping[Shape, Shape]) -> tuple[Shape, int]:
    block = stand_ins.get((shape[0] // tiles, *shape[1:]))
    if block is None:
        return shape, tiles
    size = math.prod(block)
    tiles = max(-(-math.prod(shape) // size), min(tiles, -(-_TILED_ELEMENTS // size)))
    return (block[0] * tiles, *block[1:]), tiles
