"""A PyTorch RMSNorm with its own backward pass. Judge it: normcheck run examples/torch_kernel.py

It defines no gradient function, so normcheck finds the backward pass through autograd.
"""

from typing import Any

import torch

FRAMEWORK = "torch"


class RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, gamma: torch.Tensor, epsilon: float) -> torch.Tensor:
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        r = torch.rsqrt(wide.square().mean(-1, keepdim=True) + epsilon)
        context.save_for_backward(x, gamma, r)  # r stays in float32, however narrow x is.
        return (wide * r * gamma).to(x.dtype)

    @staticmethod
    def backward(context: Any, dy: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, gamma, r = context.saved_tensors
        h, dy = x * r, dy.to(r.dtype)
        w = dy * gamma
        dx = r * (w - h * (w * h).mean(-1, keepdim=True))
        return dx.to(x.dtype), (dy * h).sum_to_size(gamma.shape).to(gamma.dtype), None


def rms_norm(x: torch.Tensor, gamma: torch.Tensor, epsilon: float) -> torch.Tensor:
    return RmsNorm.apply(x, gamma, epsilon)


def supports(case: Any) -> bool:
    return case.scale
