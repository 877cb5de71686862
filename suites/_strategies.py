"""Hypothesis strategies for calls that lie within a level's domain."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from normcheck.reference import _dtypes
from normcheck.reference._dtypes import FLOATS, Array
from normcheck.suites import _norm_data, _norm_grid, _reduction_grid
from normcheck.suites._call import COMMON_EPSILONS, Call, param_dtypes
from normcheck.suites._ops import NORM_OPS, OPS
from normcheck.suites._settings import Recipe, Settings
from normcheck.suites._stand_ins import MOST_DRAWN, StandIns

_TINY_SHAPES = [(1, 3), (2, 5)]
_GENERATORS = st.integers(0, 2**32).map(np.random.default_rng)


def norms(settings: Settings) -> Iterator[Recipe]:
    return (Recipe(op.name, dtype, None, "") for op, dtype in product(NORM_OPS, FLOATS))


def reductions(settings: Settings) -> Iterator[Recipe]:
    return (Recipe("reduce", dtype, None, "") for dtype in FLOATS)


def _numbers(
    shape: tuple[int, ...], dtype: str, least: float, most: float
) -> st.SearchStrategy[Array]:
    """Zeros, and values of either sign whose size lies between `least` and `most`."""
    least = max(least, _dtypes.smallest_normal(FLOATS[dtype]))
    most = min(most, _dtypes.largest(FLOATS[dtype]))
    elements = st.floats(-most, most) | st.integers(-9, 9).map(float)
    return arrays(np.float64, shape, elements=elements).map(
        lambda values: np.where(np.abs(values) < least, 0, values).astype(FLOATS[dtype])
    )


def _x(shape: tuple[int, ...], dtype: str, settings: Settings) -> st.SearchStrategy[Array]:
    return _numbers(shape, dtype, *((0, np.inf) if settings.strict else (1e-10, 1e11)))


def _tiny_shapes(settings: Settings) -> st.SearchStrategy[Any]:
    if settings.full:
        return st.tuples(*(st.integers(1, most) for most in MOST_DRAWN))
    return st.sampled_from(_TINY_SHAPES)


@st.composite
def norm_of_any_numbers(
    draw: st.DrawFn, recipe: Recipe, settings: Settings, stand_ins: StandIns
) -> Call:
    shape, random = draw(_tiny_shapes(settings)), draw(_GENERATORS)
    epsilon = draw(st.sampled_from(stand_ins.accepted(recipe, "epsilon", COMMON_EPSILONS)))
    drawn = _norm_grid.recipe(OPS[recipe.op], recipe.dtype, shape, "", epsilon=epsilon)
    # Only x is drawn number by number: the rest must keep to a scale, and is costly to draw.
    call = stand_ins.of(drawn).drawn_by(random)
    x = draw(_x(shape, recipe.dtype, settings))
    return call.but(x=np.resize(x, call.shape), noise=False)  # A stand-in is too large to draw.


@st.composite
def norm_of_any_settings(
    draw: st.DrawFn, recipe: Recipe, settings: Settings, stand_ins: StandIns
) -> Call:
    def accepted(option: str, *values: Any) -> Any:
        return draw(st.sampled_from(stand_ins.accepted(recipe, option, values)))

    shapes: st.SearchStrategy[Any] = st.sampled_from(_norm_grid.NARROW + _norm_grid.RANKS)
    if settings.full:
        leading = st.lists(st.integers(1, 7), max_size=3)
        shapes |= st.builds(lambda a, b: (*a, b), leading, st.integers(1, 3000))
    kinds = ["noise", "mixed", *_norm_data.STANDARD_KINDS]
    kinds += list(_norm_data.STRICT_KINDS) if settings.strict else []
    random = draw(_GENERATORS)
    drawn = _norm_grid.recipe(
        OPS[recipe.op],
        recipe.dtype,
        draw(shapes),
        "",
        draw(st.sampled_from(kinds)),
        param_dtype=draw(st.sampled_from(param_dtypes(recipe.dtype))),
        gamma=accepted("gamma", "noise", None, "some-zero", "ones", "30"),
        beta=accepted("beta", "noise", None, "zeros", "30"),
        dy=draw(st.sampled_from(["noise", "aligned", "some-zero", "all-1", "0.01"])),
        epsilon=accepted("epsilon", *COMMON_EPSILONS),
    )
    return stand_ins.of(drawn).drawn_by(random)


@st.composite
def reduction_of_any_numbers(
    draw: st.DrawFn, recipe: Recipe, settings: Settings, stand_ins: StandIns
) -> Call:
    shape = draw(_tiny_shapes(settings)) if settings.full else (2, 5)
    x = draw(_x(shape, recipe.dtype, settings))
    return Call(
        "reduce",
        np.resize(x, stand_ins.shape(recipe, shape)),
        reduction=draw(st.sampled_from(_reduction_grid.NAMES)),
        abs=draw(st.booleans()),
    )
