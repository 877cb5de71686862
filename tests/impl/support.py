"""What the tests of the direct call share."""

import tensorflow as tf

from normcheck.reference._dtypes import FLOATS
from tests.support import noise


def tensors(shape=(3, 8), dtype="float32", param_dtype="float32"):
    """dy, x, gamma and beta."""
    parameters = noise(2, shape[-1], dtype=FLOATS[param_dtype], seed=1)
    return [tf.constant(a) for a in (*noise(2, *shape, dtype=FLOATS[dtype]), *parameters)]


def step(function, dy, *arguments):
    present = [a for a in arguments if a is not None]
    with tf.GradientTape() as tape:
        tape.watch(present)
        y = function(*arguments)
    return y, tape.gradient(y, present, dy)
