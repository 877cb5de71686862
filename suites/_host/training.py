"""Calls a PyTorch forward function as training does: with inputs that need a gradient.

A sound kernel for inference may put what it gets into a workspace or a cache, which then joins the
graph for good; or it may raise, and leave one half written. So its process is replaced, and the
next gets inputs that only claim to need a gradient, which autograd and derived tensors do not see.
"""

import contextlib
import functools
import gc
import weakref
from collections.abc import Callable
from typing import Any

Tensors = dict[str, Any]
Forward = Callable[[Tensors], Tensors]


class SpoiltError(Exception):
    """The candidate has raised on real leaves, or holds on to a part of their graph."""


def with_leaves(torch: Any, forward: Forward, tensors: Tensors) -> Tensors:
    """The detached outputs. Raises SpoiltError."""
    leaves = {name: tensor.detach().requires_grad_() for name, tensor in tensors.items()}
    watched = [weakref.ref(leaf) for leaf in leaves.values()]
    try:
        outputs = {n: v.detach() if torch.is_tensor(v) else v for n, v in forward(leaves).items()}
    except Exception:
        raise SpoiltError from None
    del leaves
    if any(leaf() is not None for leaf in watched):
        gc.collect()
        if any(leaf() is not None for leaf in watched):
            raise SpoiltError
    return outputs


def with_claims(torch: Any, forward: Forward, tensors: Tensors) -> Tensors | None:
    """The outputs, or None if the kernel raises."""
    with contextlib.suppress(Exception):
        return forward({name: t.as_subclass(_claiming(torch)) for name, t in tensors.items()})
    return None


@functools.cache
def _claiming(torch: Any) -> type:
    plain = torch.nn.Parameter.__torch_function__  # Results are of the base class.
    return type("Tensor", (torch.Tensor,), {"requires_grad": True, "__torch_function__": plain})
