"""For a case that a candidate declines, the nearest one that it accepts.

Most checks run on a few shapes and one setting. Without stand-ins, a kernel for one model's width,
or for float32 parameters, would decline those checks whole and conform with any fault they find.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from normcheck.reference._dtypes import FLOATS
from normcheck.suites import _norm_grid, _path_grid, _reduction_grid
from normcheck.suites._call import USUAL_EPSILON
from normcheck.suites._host.layouts import is_contiguous
from normcheck.suites._host.similar_shapes import Shape, Tiling
from normcheck.suites._ops import OPS
from normcheck.suites._settings import Recipe, Settings

Found = Mapping[tuple[str, str], Mapping[str, Any]]
"""For each op and dtype that is accepted at all, the fields of its _Scope."""

MOST_DRAWN = (4, 20)
"""The largest shape that Hypothesis fills number by number."""

_DTYPES = ("bfloat16", "float16", "float32", "float64")  # A huge case needs the least memory first.


@dataclass(frozen=True)
class _Scope:
    """What a candidate accepts, the usual first. An empty list sets no limit."""

    stand_ins: dict[Shape, Shape] = field(default_factory=dict)
    tilings: dict[Tiling, Tiling] = field(default_factory=dict)
    batch_step: int = 1
    param_dtypes: list[str] = field(default_factory=list)
    epsilons: list[float] = field(default_factory=list)
    presences: dict[str, list[bool]] = field(default_factory=dict)
    """For gamma and beta, whether it may be given, and whether it may be None."""

    @property
    def absent(self) -> list[str]:
        return [name for name, presences in self.presences.items() if True not in presences]


def question(ops: Iterable[str], settings: Settings) -> dict[str, Any]:
    """The arguments of _host/scope.py, whose answer makes a StandIns."""
    pools, drawn = {}, list(product(*(range(1, most + 1) for most in MOST_DRAWN)))
    for op in ops:
        is_reduction = "reduction" in OPS[op].arguments
        shapes = [*(_reduction_grid.pool if is_reduction else _norm_pool)(settings), *drawn]
        for dtype in [*FLOATS, *(_reduction_grid.integer_dtypes(settings) if is_reduction else [])]:
            pools[op, dtype] = shapes
    return {"pools": pools, "tilings": _tilings(settings), "widths": sorted(known_widths())}


def _tilings(settings: Settings) -> dict[str, list[Tiling]]:
    found: dict[str, set[Tiling]] = {op: set() for op in OPS}
    for grid in (_norm_grid.huge, _path_grid.paths, _path_grid.large, _reduction_grid.huge):
        for recipe in grid(settings):
            if recipe.shape and recipe.options and "tiles" in recipe.options:
                found[recipe.op].add((recipe.shape, recipe.options["tiles"]))
    return {op: sorted(tilings) for op, tilings in found.items()}


def _norm_pool(settings: Settings) -> list[Shape]:
    return [*_norm_grid.pool(settings), *_path_grid.POOL]


def known_widths() -> set[int]:
    return {shape[-1] for shape in _norm_grid.pool(Settings())} | {*_norm_grid.MODEL_WIDTHS}


def none_found(spec: str, death: Exception) -> str:
    return f"{spec} has no stand-ins for declined cases: in supports(), its process {death}"


class StandIns:
    def __init__(self, found: Found) -> None:
        self.found = found
        self._scopes = {key: _Scope(**fields) for key, fields in found.items()}

    def beside(self, recipes: Iterable[Recipe]) -> Iterator[Recipe]:
        """The stand-ins that are not among the recipes already."""
        known = {recipe.case_id(""): recipe for recipe in recipes}
        for recipe in map(self.of, list(known.values())):
            dtype = _param_dtype(recipe)
            if dtype != _param_dtype(known.get(recipe.case_id(""), recipe)):
                words = filter(None, (recipe.variant, f"{dtype}-parameters"))
                recipe = replace(recipe, variant="-".join(words))
            if recipe.case_id("") not in known:
                known[recipe.case_id("")] = recipe
                yield recipe

    def of(self, recipe: Recipe) -> Recipe:
        """The recipe itself, if it needs no stand-in or has none."""
        dtypes = (recipe.dtype, *(_DTYPES if recipe.any_dtype else ()))
        dtype = next((d for d in dtypes if (recipe.op, d) in self._scopes), None)
        if dtype is None or recipe.options is None or recipe.shape is None:
            return recipe
        scope, options = self._scopes[recipe.op, dtype], dict(recipe.options)
        shape = scope.stand_ins.get(recipe.shape, recipe.shape)
        if "tiles" in options:
            own = (recipe.shape, options["tiles"])
            shape, options["tiles"] = scope.tilings.get(own, own)
        # What a case is about has to stay.
        if any(options.get(name) or name in options.get("layouts", ()) for name in scope.absent):
            return recipe
        if recipe.layout not in ("", "misaligned") and is_contiguous(shape, recipe.layout):
            return recipe
        words = [recipe.variant]
        for name, value, word in _changes(dtype, options, scope):
            options[name] = value
            words.append(word)
        variant = "-".join(filter(None, words))
        other = replace(recipe, dtype=dtype, shape=shape, variant=variant, options=options)
        return recipe if other == recipe else other

    def shape(self, recipe: Recipe, shape: Shape) -> Shape:
        """In place of `shape`, for the recipe's op and dtype."""
        return self._scope(recipe).stand_ins.get(shape, shape)

    def batch_step(self, recipe: Recipe) -> int:
        """The length of the first axis must be a multiple of this."""
        return self._scope(recipe).batch_step

    def accepted(self, recipe: Recipe, option: str, values: Sequence[Any]) -> Sequence[Any]:
        """Those of the epsilons, or of the styles for gamma or beta."""
        scope = self._scope(recipe)
        if option == "epsilon":
            return scope.epsilons or values
        presences = scope.presences.get(option, ())
        return [style for style in values if (style is not None) in presences] or values

    def _scope(self, recipe: Recipe) -> _Scope:
        return self._scopes.get((recipe.op, recipe.dtype), _Scope())


def _changes(
    dtype: str, options: Mapping[str, Any], scope: _Scope
) -> Iterator[tuple[str, Any, str]]:
    """Options to set, each with its part of the case's id."""
    yield from ((name, None, f"no-{name}") for name in scope.absent if name not in options)
    if scope.param_dtypes and (options.get("param_dtype") or dtype) not in scope.param_dtypes:
        yield "param_dtype", scope.param_dtypes[0], f"{scope.param_dtypes[0]}-parameters"
    if scope.epsilons and "epsilon" not in options and USUAL_EPSILON not in scope.epsilons:
        yield "epsilon", scope.epsilons[0], f"epsilon-{scope.epsilons[0]:g}"


def _param_dtype(recipe: Recipe) -> str:
    return str((recipe.options or {}).get("param_dtype") or recipe.dtype)
