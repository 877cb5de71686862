"""Wrong formulas that kernels often have. A result that matches one of them names its own fault."""

from collections.abc import Iterator

import numpy as np

from normcheck import reference
from normcheck.reference._dtypes import Array, widen
from normcheck.suites._call import Call
from normcheck.suites._ops import OPS

Rivals = Iterator[tuple[str, Array]]


def rivals(call: Call, output: str) -> Rivals:
    """Each likely cause, with the value that it would give `output`."""
    if call.reduction:
        return _reduction(call)
    x = widen(call.x).reshape(-1, call.width)
    gamma = np.ones(call.width) if call.gamma is None else widen(call.gamma)
    if call.dy is None or output == "y":
        return _forward(call, x, gamma)
    return _backward(call, x, gamma, widen(call.dy).reshape(x.shape), output)


def _mean(values: Array) -> Array:
    return np.asarray(values.mean(1, keepdims=True))


def _normalisations(call: Call, x: Array) -> Iterator[tuple[str, Array, Array]]:
    """Causes with their d and r. The first is the right formula."""
    centres, n, epsilon = OPS[call.op].centres, call.width, call.epsilon
    d = x - centres * _mean(x)
    variance = _mean(d * d)
    yield "", d, (variance + epsilon) ** -0.5
    yield "the variance is divided by n - 1", d, (variance * n / max(n - 1, 0.5) + epsilon) ** -0.5
    yield "epsilon is added outside the root", d, 1 / (np.sqrt(variance) + epsilon)
    yield "epsilon is dropped, or replaced by a much smaller one", d, variance**-0.5
    yield (
        "epsilon is a floor under the variance, not added to it",
        d,
        np.maximum(variance, epsilon) ** -0.5,
    )
    other = x - (not centres) * _mean(x)
    cause = "the mean is not subtracted" if centres else "the mean is subtracted, as in LayerNorm"
    yield cause, other, (_mean(other * other) + epsilon) ** -0.5
    for padded in {
        -(-n // lanes) * lanes for lanes in (4, 8, 16, 32, 64, 1 << (n - 1).bit_length())
    } - {n}:
        extra = centres * _mean(x) ** 2 * (padded - n) / n
        yield "padding lanes are counted in the variance", d, (variance + extra + epsilon) ** -0.5
        yield "a sum is divided by the padded width", d, (variance * n / padded + epsilon) ** -0.5


def _forward(call: Call, x: Array, gamma: Array) -> Rivals:
    beta = 0.0 if call.beta is None else widen(call.beta)
    (_, d, r), *wrong = _normalisations(call, x)
    yield from ((cause, d * r * gamma + beta) for cause, d, r in wrong)
    yield "gamma is ignored", d * r + beta
    yield "beta is ignored", d * r * gamma
    yield "the scale is 1 + gamma", d * r * (1 + gamma) + beta
    yield "beta is added before gamma is applied", (d * r + beta) * gamma


def _backward(call: Call, x: Array, gamma: Array, dy: Array, output: str) -> Rivals:
    centres = OPS[call.op].centres
    (_, d, r), *wrong = _normalisations(call, x)
    h, w = d * r, dy * gamma

    def dx(w: Array, h: Array, r: Array) -> Array:
        return r * (w - centres * _mean(w) - h * _mean(w * h))

    if output == "dx":
        yield from ((cause, dx(w, d * r, r)) for cause, d, r in wrong)
        yield "gamma is left out of dx", dx(dy, h, r)
        yield "gamma is applied after the means of dx, not inside them", gamma * dx(dy, h, r)
        yield (
            f"dx {'lacks' if centres else 'has'} the mean(dy * gamma) term of LayerNorm",
            r * (w - (not centres) * _mean(w) - h * _mean(w * h)),
        )
        yield "dx treats the variance as a constant", r * (w - centres * _mean(w))
        return
    terms = dy * h if output == "dgamma" else dy
    for kept in {len(x) // block * block for block in (2**k for k in range(1, 13))} - {len(x)}:
        if kept:
            yield f"the last rows are left out of {output}", terms[:kept].sum(0)
    yield f"{output} is None, or sums none of these few rows", np.zeros(call.width)
    yield f"{output} is a mean over the rows, not a sum", terms.mean(0)
    yield f"{output} is multiplied by gamma", terms.sum(0) * gamma


def _reduction(call: Call) -> Rivals:
    name, signed = str(call.reduction), widen(call.x)
    x = np.abs(signed) if call.abs else signed

    def of(values: Array) -> Array:
        return np.asarray(reference.reduce(values, name))

    yield "abs is ignored", of(signed)
    yield "abs is applied to the result, not to the elements", np.abs(of(signed))
    yield "NaN is skipped", of(x[~np.isnan(x)])
    if name in ("min", "max"):
        yield "the running value starts from 0", of(np.append(x, 0))
    if name in ("std", "variance") and x.size > 1:
        yield (
            "the variance is divided by n - 1",
            np.asarray(x.var(ddof=1) ** (0.5 if name == "std" else 1)),
        )
    if name in ("l1", "l2") and x.ndim == 2 and np.isfinite(x).all():
        yield (
            "it is a matrix norm, not a vector norm",
            np.asarray(np.linalg.norm(x, 1 if name == "l1" else 2)),
        )
