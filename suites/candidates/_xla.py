"""Makes candidate functions of TensorFlow ones, compiled by XLA."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

compiled = functools.partial(tf.function, jit_compile=True, autograph=False)


def compiled_gradient(forward: Callable[..., Any], centre: bool) -> Callable[..., Any]:
    """Compiles the backward pass as one program, as a training step would."""

    def gradient(dy: Any, x: Any, gamma: Any, epsilon: Any) -> Any:
        # beta is only there to have a gradient.
        beta = tf.zeros(x.shape[-1:], x.dtype if gamma is None else gamma.dtype)
        inputs = [x, gamma, beta] if centre else [x, gamma]
        with tf.GradientTape() as tape:
            tape.watch([value for value in inputs if value is not None])
            y = forward(*inputs, epsilon)
        found = iter(tape.gradient(y, [value for value in inputs if value is not None], dy))
        return tuple(None if value is None else next(found) for value in inputs)

    return compiled(gradient)
