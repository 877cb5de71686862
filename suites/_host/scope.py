"""Finds what a candidate's `supports` accepts, by asking it. No kernel is called."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from normcheck.reference._dtypes import FLOATS
from normcheck.suites._host.candidate import Candidate, Case
from normcheck.suites._host.steps import NAMES
from normcheck.suites._norm_data import USUAL_EPSILON
from normcheck.suites._ops import OPS, Op

Shape = tuple[int, ...]

_EPSILONS = (USUAL_EPSILON, 1e-6, 1e-12)
_LEADING_AXES = ((128,), (1,), (128, 1), (128, 1, 1))
_STEPS = [2**power for power in range(11)]
_MOST_ELEMENTS = 2**21  # A tall input that is made wider loses rows, or its gold would take long.


def scopes(
    candidate: Candidate, pools: Mapping[tuple[str, str], Sequence[Shape]], widths: Sequence[int]
) -> dict[tuple[str, str], dict[str, Any]]:
    """The fields of a Scope for each op and dtype of `pools` that is accepted at all."""

    def accepts(case: Case) -> bool:
        try:
            return bool(candidate.module.supports(case))
        except Exception:  # The case that meets this will report it.
            return False

    if not hasattr(candidate.module, "supports"):
        return {}
    found = {}
    for (name, dtype), shapes in pools.items():
        op = OPS[name]
        if home := next(filter(accepts, _cases(op, dtype, candidate.device, widths)), None):
            found[name, dtype] = _scope(home, accepts, shapes, widths)
    return found


def _cases(op: Op, dtype: str, device: str, widths: Sequence[int]) -> Iterator[Case]:
    """The usual settings come first."""
    if "reduction" in op.arguments:
        for name, shape in product(NAMES, [(16, 1024), (16384,)]):
            yield Case(
                op.name, shape, dtype, dtype, False, False, 0.0, True, True, device, name, False
            )
        return
    presences = product((True, False), (True, False) if op.centres else (False,))
    for (scale, center), epsilon in product(presences, _EPSILONS):
        dtypes = _param_dtypes(dtype) if scale or center else [dtype]
        for param_dtype, leading, width in product(dtypes, _LEADING_AXES, widths):
            settings = (dtype, param_dtype, scale, center, epsilon)
            yield Case(op.name, (*leading, width), *settings, True, True, device, None, False)


def _param_dtypes(dtype: str) -> list[str]:
    return [dtype, "float32"] if dtype in FLOATS and FLOATS[dtype].itemsize == 2 else [dtype]


def _scope(
    home: Case, accepts: Callable[[Case], bool], shapes: Iterable[Shape], widths: Sequence[int]
) -> dict[str, Any]:
    def takes(shape: Shape) -> bool:
        return accepts(replace(home, shape=shape))

    stand_ins = {}
    if declined := [shape for shape in shapes if not takes(shape)]:
        taken = [width for width in widths if takes((*home.shape[:-1], width))]
        for shape in declined:
            others = _flat(shape) if home.reduction else _like(shape, taken, home.shape[:-1])
            if (other := next(filter(takes, others), None)) is not None:
                stand_ins[shape] = other
    dtypes = [d for d in _param_dtypes(home.dtype) if accepts(replace(home, param_dtype=d))]
    return {
        "param_dtypes": dtypes,
        "absent": ["gamma"] * (not home.scale) + ["beta"] * (not home.center),
        "epsilon": home.epsilon,
        "stand_ins": stand_ins,
    }


def _like(shape: Shape, widths: Sequence[int], usual_axes: Shape) -> Iterator[Shape]:
    """Shapes for a norm, the most alike first."""
    *leading, own = shape
    rows = math.prod(leading)
    nearest = min(widths, key=lambda width: abs(math.log(width / own)), default=own)
    for width in dict.fromkeys((own, nearest)):
        count = min(rows, max(_MOST_ELEMENTS, rows * own) // width | 1)
        if count == rows:
            yield (*leading, width)
        for step in _STEPS:
            yield (_rounded_up(count, step), *usual_axes[1:], width)
    if rows:
        yield from ((*usual_axes, width) for width in (own, nearest))


def _flat(shape: Shape) -> Iterator[Shape]:
    """Shapes for a reduction, the most alike first."""
    for step in _STEPS:
        size = _rounded_up(math.prod(shape), step)
        yield from ((size,), (size // step, step))


def _rounded_up(count: int, step: int) -> int:
    return -(-count // step) * step
