"""One small input for each kind of fault that real kernels have shipped."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from normcheck.reference._dtypes import FLOATS
from normcheck.suites._call import Call
from normcheck.suites._ops import OPS
from normcheck.suites._settings import Recipe, Settings


def _norm(op: str, x: Any, dtype: str = "float32", epsilon: float = 1e-5, **given: Any) -> Call:
    x = np.atleast_2d(np.asarray(x, np.float64))
    arrays = {"x": x, "gamma": np.ones(x.shape[-1])}
    if OPS[op].centres:
        arrays["beta"] = np.zeros(x.shape[-1])
    if OPS[op].forward:
        arrays["dy"] = np.ones(x.shape)
    arrays |= {name: np.reshape(value, arrays[name].shape) for name, value in given.items()}
    rounded: dict[str, Any] = {name: a.astype(FLOATS[dtype]) for name, a in arrays.items()}
    return Call(op, epsilon=epsilon, **rounded)


def _reduction(name: str, x: Any, dtype: str = "float32", abs: bool = False) -> Call:
    return Call("reduce", np.asarray(x).astype(dtype), reduction=name, abs=abs)


def known_faults(strict: bool) -> dict[str, Call]:
    """The kinds that need a tall or wide input, a layout or a sequence have checks of their own."""
    random = np.random.default_rng(0)
    calls = {
        "one-pass-variance": _norm("layer_norm", [40000, 40001, 40002, 40003]),
        "constant-row": _norm("layer_norm", np.full((16, 256), 1234)),
        "float16-squares": _norm("rms_norm", np.full((5, 2), 300), "float16"),
        "16-bit-statistics": _norm(
            "layer_norm_grad",
            random.normal(30, 1, (64, 64)),
            "bfloat16",
            dy=random.normal(0, 1, (64, 64)),
        ),
        "padding-lanes": _norm("layer_norm", [1, 2, 3]),
        "remainder-loop": _norm("rms_norm", [[0, 0, 0, 0, -2]] * 2, epsilon=1e-6),
        "misplaced-epsilon": _norm("rms_norm", np.full((5, 2), 0.001)),
        "gamma-in-dx": _norm("rms_norm_grad", [[1, 2]] * 5, epsilon=0.0, gamma=[2, 3]),
        "zero-gamma": _norm("layer_norm_grad", [1, 2, 4, 8], gamma=[1, 0, 1, 1], dy=[1, -2, 3, 1]),
        "max-skips-nan": _reduction("max", [[np.nan, 1, 3]]),
        "max-from-zero": _reduction("max", [[-3, -2, -3]]),
        "narrow-sum": _reduction("sum", np.ones((1, 1000)), "bfloat16"),
        "narrow-abs": _reduction("max", [[-128, 1, 1]], "int8", abs=True),
        **{f"matrix-{n}": _reduction(n, [[1, -2], [3, 4]]) for n in ("l1", "l2", "variance")},
        **{f"scalar-{n}": _reduction(n, -3.0) for n in ("l1", "l2", "min")},
    }
    if strict:
        calls["float32-squares"] = _norm("layer_norm", [1e20, 2e20, 3e20])
    return calls


def recipes(settings: Settings) -> Iterator[Recipe]:
    for name, call in known_faults(settings.strict).items():
        yield Recipe(call.op, call.x.dtype.name, call.shape, name, lambda _, call=call: call)
