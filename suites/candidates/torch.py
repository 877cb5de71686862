"""PyTorch's own kernels. The gradients come from its autograd."""

from typing import Any

import torch

FRAMEWORK = "torch"


def layer_norm(x: Any, gamma: Any, beta: Any, epsilon: float) -> Any:
    return torch.nn.functional.layer_norm(x, x.shape[-1:], gamma, beta, epsilon)


def rms_norm(x: Any, gamma: Any, epsilon: float) -> Any:
    return torch.nn.functional.rms_norm(x, x.shape[-1:], gamma, epsilon)


_REDUCTIONS = {
    "min": torch.min,
    "max": torch.max,
    "mean": torch.mean,
    "std": lambda x: torch.std(x, correction=0),
    "variance": lambda x: torch.var(x, correction=0),
    "sum": torch.sum,
    "prod": torch.prod,
    "l1": lambda x: torch.linalg.vector_norm(x, 1),
    "l2": torch.linalg.vector_norm,
}


def reduce(x: Any, name: str, abs: bool) -> Any:
    x = x if x.is_floating_point() else x.double()
    return _REDUCTIONS[name](x.abs() if abs else x)


def supports(case: Any) -> bool:
    # Only the CPU kernel takes float32 parameters beside 16-bit inputs.
    return case.device == "cpu" or case.param_dtype == case.dtype
