"""The operations that a candidate can provide: their arguments, outputs and expected values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from normcheck.reference._dtypes import Array
from normcheck.reference._expected import Expected
from normcheck.reference._norm_bounds import expect_backward, expect_forward
from normcheck.reference._reduction_bounds import expect_reduce_tiles
from normcheck.reference._rows import Rows
from normcheck.suites._call import Call
from normcheck.suites._marks import expect_marked

Outputs = Mapping[str, Array | None]


@dataclass(frozen=True)
class Op:
    name: str
    arguments: tuple[str, ...]
    """The fields of a Call that its function takes, in order."""
    outputs: tuple[str, ...]
    expect: Callable[[Call, str, Outputs], dict[str, Expected]]
    forward: str | None = None
    """For a gradient, the op that it is the gradient of."""

    @property
    def centres(self) -> bool:
        return "beta" in OPS[self.forward or self.name].arguments


def _norm(centre: bool, call: Call, level: str, got: Outputs) -> dict[str, Expected]:
    rows = Rows(call.x, call.gamma, call.beta, call.epsilon, -1, call.dy)
    expected = {}
    if "y" in got:
        expected["y"] = call.memo(
            ("y", level), lambda: expect_forward(rows, centre, level, call.noise)
        )
    if got.keys() - {"y"}:
        gradients = call.memo(
            ("dx", level), lambda: expect_backward(rows, centre, level, call.noise, call.tiles)
        )
        expected.update(zip(("dx", "dgamma", "dbeta"), gradients, strict=True))
    return expected


def _reduction(call: Call, level: str, got: Outputs) -> dict[str, Expected]:
    """The output is "value"; or, when a benchmark takes them all, each under its own name."""

    def expect(name: str, dtype: np.dtype[Any]) -> Expected:
        if call.marks:
            return call.memo((name, level), lambda: expect_marked(call, level))
        return call.memo(
            (name, dtype, level),
            lambda: expect_reduce_tiles(call.x, name, call.abs, level, dtype, call.tiles),
        )

    return {
        output: expect(
            str(call.reduction) if output == "value" else output, np.asarray(value).dtype
        )
        for output, value in got.items()
    }


_GRAD_ARGUMENTS = ("dy", "x", "gamma", "epsilon")
_layer_norm, _rms_norm = partial(_norm, True), partial(_norm, False)

OPS = {
    op.name: op
    for op in (
        Op("layer_norm", ("x", "gamma", "beta", "epsilon"), ("y",), _layer_norm),
        Op(
            "layer_norm_grad", _GRAD_ARGUMENTS, ("dx", "dgamma", "dbeta"), _layer_norm, "layer_norm"
        ),
        Op("rms_norm", ("x", "gamma", "epsilon"), ("y",), _rms_norm),
        Op("rms_norm_grad", _GRAD_ARGUMENTS, ("dx", "dgamma"), _rms_norm, "rms_norm"),
        Op("reduce", ("x", "reduction", "abs"), ("value",), _reduction),
    )
}
NORM_OPS = [op for op in OPS.values() if "gamma" in op.arguments]
FUNCTIONS = (*OPS, *(f"{op.forward}_vjp" for op in OPS.values() if op.forward))
