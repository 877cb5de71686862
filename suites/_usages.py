"""The ways in which a model uses autodiff, besides taking every gradient once."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    words: str
    frozen: tuple[str, ...] = ()
    """The inputs that need no gradient."""
    is_pytorchs: bool = False
    may_raise: bool = False


GRAD_MODE, TWICE, Y_CHANGED = "grad-mode", "backward-twice", "y-changed"

USAGES = {
    "frozen-parameters": Usage("the parameters need no gradient", ("gamma", "beta")),
    "frozen-gamma": Usage("gamma needs no gradient", ("gamma",)),
    "frozen-beta": Usage("beta needs no gradient", ("beta",)),
    "frozen-x": Usage("x needs no gradient", ("x",)),
    GRAD_MODE: Usage("the forward pass runs outside torch.no_grad()", is_pytorchs=True),
    TWICE: Usage("the backward pass runs twice", is_pytorchs=True, may_raise=True),
    Y_CHANGED: Usage("y is changed before the backward pass", is_pytorchs=True, may_raise=True),
}


def frozen(usage: str) -> tuple[str, ...]:
    return USAGES[usage].frozen if usage else ()
