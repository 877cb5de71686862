"""numpy's own reductions. It has no norm kernels."""

from typing import Any

import numpy as np

_REDUCTIONS: dict[str, Any] = {
    "min": np.min,
    "max": np.max,
    "mean": np.mean,
    "std": np.std,
    "variance": np.var,
    "sum": np.sum,
    "prod": np.prod,
    "l1": lambda x: np.linalg.vector_norm(x, ord=1),
    "l2": lambda x: np.linalg.norm(x.ravel()),
}

DEVICES = ("cpu",)


@np.errstate(all="ignore")
def reduce(x: Any, name: str, abs: bool) -> Any:
    x = x.astype(np.float64) if x.dtype.kind in "biu" else x
    return _REDUCTIONS[name](np.abs(x) if abs else x)
