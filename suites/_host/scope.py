"""Finds what a candidate's `supports` accepts, by asking it. No kernel is called."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from itertools import product
from typing import Any

from normcheck.suites._call import COMMON_EPSILONS, param_dtypes
from normcheck.suites._host.candidate import Candidate, Case
from normcheck.suites._host.similar_shapes import Flat, Matrices, Shape, Tiling
from normcheck.suites._host.steps import NAMES, parts
from normcheck.suites._ops import OPS, Op
from normcheck.suites._variants import Variant, variants

_LEADING_AXES = ((128,), (1,), (1024,), (128, 1), (1, 128), (128, 1, 1))


def scopes(
    candidate: Candidate,
    pools: Mapping[tuple[str, str], Sequence[Shape]],
    tilings: Mapping[str, Sequence[Tiling]],
    widths: Sequence[int],
) -> dict[tuple[str, str], dict[str, Any]]:
    """The fields of a _Scope for each op and dtype of `pools` that is accepted at all."""
    if not hasattr(candidate.module, "supports"):
        return {}
    found = {}
    for (name, dtype), shapes in pools.items():
        if home := _home(candidate, OPS[name], dtype, widths):
            found[name, dtype] = _scope(candidate, home, shapes, tilings[name], widths)
    return found


def nearest_variants(
    candidate: Candidate,
    workloads: Iterable[tuple[str, str, str, Mapping[int, Shape]]],
    widths: Sequence[int],
) -> list[dict[str, Any] | None]:
    """For each op, step, dtype and shapes by their axes: the first Variant that is accepted."""

    @cache
    def home_axes(op: Op, dtype: str) -> int:
        home = _home(candidate, op, dtype, widths)
        return len(home.shape) if home else 2

    def first(op: Op, step: str, dtype: str, shape: Shape) -> dict[str, Any] | None:
        for variant in variants(op, dtype):
            reduction = step if "reduction" in op.arguments else None
            case = _case(candidate, op, dtype, shape, variant, reduction)
            if all(_accepts(candidate, p) for p in parts(candidate, case, step == "together")):
                return asdict(replace(variant, axes=len(shape)))
        return None

    def nearest(
        op: Op, step: str, dtype: str, shapes: Mapping[int, Shape]
    ) -> dict[str, Any] | None:
        if found := first(op, step, dtype, shapes[2]):
            return found
        # A kernel that takes matrices gets no other axes: to it, `shape[1]` may mean the width.
        axes = home_axes(op, dtype)
        return None if axes == 2 else first(op, step, dtype, shapes[axes])

    return [nearest(OPS[op], step, dtype, shapes) for op, step, dtype, shapes in workloads]


def _accepts(candidate: Candidate, case: Case) -> bool:
    try:
        return candidate.accepts(case)
    except Exception:  # The case that meets this will report it.
        return False


def _home(candidate: Candidate, op: Op, dtype: str, widths: Sequence[int]) -> Case | None:
    """The most usual case that is accepted."""
    if "reduction" in op.arguments:
        forms: list[tuple[Shape, str | None]] = [*product([(16, 1024), (16384,)], NAMES)]
    else:
        forms = [((*leading, width), None) for leading, width in product(_LEADING_AXES, widths)]
    cases = (
        _case(candidate, op, dtype, shape, variant, reduction)
        for variant in variants(op, dtype)
        for shape, reduction in forms
    )
    return next(filter(partial(_accepts, candidate), cases), None)


def _case(
    candidate: Candidate, op: Op, dtype: str, shape: Shape, variant: Variant, reduction: str | None
) -> Case:
    return Case(
        op=op.name,
        shape=shape,
        dtype=dtype,
        param_dtype=variant.param_dtype or dtype,
        scale=not reduction and "gamma" not in variant.absent,
        center=op.centres and "beta" not in variant.absent,
        epsilon=0.0 if reduction else variant.epsilon,
        contiguous=True,
        aligned=True,
        device=candidate.device,
        reduction=reduction,
        abs=variant.abs,
    )


def _scope(
    candidate: Candidate,
    home: Case,
    shapes: Iterable[Shape],
    tilings: Iterable[Tiling],
    widths: Sequence[int],
) -> dict[str, Any]:
    def takes(**changes: Any) -> bool:
        return _accepts(candidate, replace(home, **changes))

    def takes_shape(shape: Shape) -> bool:
        return takes(shape=shape)

    def stand_ins(similar: Flat | Matrices) -> dict[str, Any]:
        return {
            "stand_ins": {own: similar.nearest(own) for own in shapes if not takes_shape(own)},
            "tilings": {t: similar.nearest_tiling(*t) for t in tilings if not takes_shape(t[0])},
        }

    if home.reduction:
        return stand_ins(Flat(takes_shape))
    matrices = Matrices(takes_shape, home.shape, home.dtype, widths)
    flags = {"gamma": "scale", "beta": "center"} if OPS[home.op].centres else {"gamma": "scale"}
    return {
        **stand_ins(matrices),
        "batch_step": 1 if matrices.axis else matrices.step,
        "param_dtypes": [dtype for dtype in param_dtypes(home.dtype) if takes(param_dtype=dtype)],
        "epsilons": [epsilon for epsilon in COMMON_EPSILONS if takes(epsilon=epsilon)],
        "presences": {
            name: [given for given in (True, False) if takes(**{flag: given})]
            for name, flag in flags.items()
        },
    }
