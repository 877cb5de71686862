"""jax.nn.standardize and jax.numpy, jitted. 16-bit inputs are widened first, as Flax does."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

FRAMEWORK = "jax"
COMPILE = jax.jit


def _widened(x: Any) -> Any:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def _finished(h: Any, gamma: Any, beta: Any, dtype: Any) -> Any:
    h = h if gamma is None else h * gamma
    return (h if beta is None else h + beta).astype(dtype)


@jax.jit
def layer_norm(x: Any, gamma: Any, beta: Any, epsilon: float) -> Any:
    return _finished(jax.nn.standardize(_widened(x), epsilon=epsilon), gamma, beta, x.dtype)


@jax.jit
def rms_norm(x: Any, gamma: Any, epsilon: float) -> Any:
    wide = _widened(x)
    h = wide * jax.lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + epsilon)
    return _finished(h, gamma, None, x.dtype)


# Compiled as one program each, which is faster than differentiating the jitted functions.
@jax.jit
def layer_norm_grad(dy: Any, x: Any, gamma: Any, epsilon: float) -> Any:
    beta = jnp.zeros(x.shape[-1], x.dtype if gamma is None else gamma.dtype)
    return jax.vjp(functools.partial(layer_norm, epsilon=epsilon), x, gamma, beta)[1](dy)


@jax.jit
def rms_norm_grad(dy: Any, x: Any, gamma: Any, epsilon: float) -> Any:
    return jax.vjp(functools.partial(rms_norm, epsilon=epsilon), x, gamma)[1](dy)


_REDUCTIONS = {
    "min": jnp.min,
    "max": jnp.max,
    "mean": jnp.mean,
    "std": jnp.std,
    "variance": jnp.var,
    "sum": jnp.sum,
    "prod": jnp.prod,
    "l1": functools.partial(jnp.linalg.vector_norm, ord=1),
    "l2": jnp.linalg.vector_norm,
}


@functools.partial(jax.jit, static_argnums=(1, 2))
def reduce(x: Any, name: str, abs: bool) -> Any:
    x = _widened(x) if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(jnp.float64)
    return _REDUCTIONS[name](jnp.abs(x) if abs else x)
