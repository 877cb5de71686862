"""Reads the arrays of any framework, without importing one that is not in use."""

import importlib
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray


def to_numpy(value: Any) -> NDArray[Any]:
    """The values of any framework's array, without a copy where it can be avoided."""
    packages = packages_of(value)
    if "torch" in packages:
        torch = importlib.import_module("torch")
        value = value.detach().cpu().resolve_neg()
        if value.dtype == torch.bfloat16:
            return value.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
        return value.numpy()
    if "cupy" in packages:
        return value.get()
    if packages & {"tensorflow", "keras"}:
        value = importlib.import_module("tensorflow").convert_to_tensor(value)
        if value.shape.rank == 0:  # numpy() copies, but np.asarray refuses a bfloat16 scalar.
            value = value.numpy()
    return np.asarray(value)


def packages_of(value: Any) -> set[str]:
    return {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
