"""Keras' LayerNormalization and RMSNormalization layers, and TensorFlow's own reductions."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import tensorflow as tf

FRAMEWORK = "tensorflow"
COMPILE = functools.partial(tf.function, autograph=False)  # As in fit() and predict().


@functools.cache
def _layer(
    kind: Any, shape: tuple[int | None, ...], compute: str, variables: str, **options: Any
) -> Any:
    layer = kind(dtype=compute if compute == variables else f"mixed_{compute}", **options)
    # A tf.function refuses new variables after its first trace. Another thread is outside it.
    with ThreadPoolExecutor(1) as outside:
        outside.submit(layer.build, shape).result()
    return layer


def _call(kind: Any, x: Any, parameters: list[Any], **options: Any) -> Any:
    given = [p for p in parameters if p is not None]
    shape = (None,) * (x.shape.rank - 1) + (x.shape[-1],)
    layer = _layer(kind, shape, x.dtype.name, (given or [x])[0].dtype.name, **options)
    return layer.stateless_call(given, [], x)[0]


def layer_norm(x: Any, gamma: Any, beta: Any, epsilon: float) -> Any:
    options = {"scale": gamma is not None, "center": beta is not None, "epsilon": epsilon}
    return _call(keras.layers.LayerNormalization, x, [gamma, beta], **options)


def rms_norm(x: Any, gamma: Any, epsilon: float) -> Any:
    scale = tf.ones(x.shape[-1:], x.dtype) if gamma is None else gamma
    return _call(keras.layers.RMSNormalization, x, [scale], epsilon=epsilon)


_REDUCTIONS = {
    "min": tf.reduce_min,
    "max": tf.reduce_max,
    "mean": tf.reduce_mean,
    "std": tf.math.reduce_std,
    "variance": tf.math.reduce_variance,
    "sum": tf.reduce_sum,
    "prod": tf.reduce_prod,
    "l1": functools.partial(tf.norm, ord=1),
    "l2": tf.norm,
}


def reduce(x: Any, name: str, abs: bool) -> Any:
    # TensorFlow reduces in the dtype that it is given, so keras.ops widens first, and so do we.
    x = tf.cast(x, tf.float32 if x.dtype.is_floating and x.dtype.size < 8 else tf.float64)
    return _REDUCTIONS[name](tf.abs(x) if abs else x)
