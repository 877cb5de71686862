"""Holds the launchers' results to the strict bounds."""

from typing import Any

import numpy as np

from normcheck import reference
from normcheck.reference._foreign import to_numpy

EPSILON = 1e-5

# Each op with the arrays that it takes, ahead of epsilon.
ARGUMENTS = {
    "layer_norm": ("x", "gamma", "beta"),
    "layer_norm_grad": ("dy", "x", "gamma"),
    "rms_norm": ("x", "gamma"),
    "rms_norm_grad": ("dy", "x", "gamma"),
}


class WrongResultError(Exception):
    """A kernel ran, and its result is out of bounds."""


def run_norm(launchers: Any, op: str, arrays: dict[str, Any]) -> tuple[Any, ...]:
    return _as_tuple(getattr(launchers, op)(*(arrays[a] for a in ARGUMENTS[op]), EPSILON))


def check_norm(op: str, arrays: dict[str, Any], outputs: tuple[Any, ...]) -> None:
    """Judges as many of the op's outputs as are given."""
    inputs = (arrays[name] for name in ARGUMENTS[op])
    expected = _as_tuple(getattr(reference, f"expect_{op}")(*inputs, EPSILON, level="strict"))
    for index, output in enumerate(outputs):
        _check(f"output {index} of {op}", arrays["x"], expected[index], output)


def check_summary(x: Any, summary: dict[str, Any]) -> None:
    for name in reference.ALLOWED_REDUCTIONS + reference.ALLOWED_NORMS:
        got = to_numpy(summary[name])
        expected = reference.expect_reduce(x, name, level="strict", dtype=got.dtype)
        _check(name, x, expected, got)


def _check(what: str, x: Any, expected: reference.Expected, got: Any) -> None:
    where = f"{what}, for {x.dtype} of shape {list(x.shape)},"
    if not expected.judged.all():
        raise ValueError(f"{where} cannot be judged: {expected.reason}")
    if (worst := float(np.max(expected.error_over_bound(got), initial=0))) > 1:
        raise WrongResultError(f"{where} is off by {worst:.3g} times its bound")


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)
