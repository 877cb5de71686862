"""Keras' LayerNormalization and RMSNormalization layers, and TensorFlow's own reductions."""

import functools
from typing import Any

import keras
import tensorflow as tf

FRAMEWORK = "tensorflow"


@functools.cache
def _layer(kind: Any, width: int, compute: str, variables: str, **options: Any) -> Any:
    with tf.init_scope():
        layer = kind(dtype=compute if compute == variables else f"mixed_{compute}", **options)
        layer.build((None, width))
    return layer


def _call(kind: Any, x: Any, parameters: list[Any], **options: Any) -> Any:
    given = [p for p in parameters if p is not None]
    layer = _layer(kind, x.shape[-1], x.dtype.name, (given or [x])[0].dtype.name, **options)
    shaped = tf.expand_dims(x, 0) if x.shape.rank == 1 else x
    return tf.reshape(layer.stateless_call(given, [], shaped)[0], x.shape)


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
    x = x if x.dtype.is_floating else tf.cast(x, tf.float64)
    return _REDUCTIONS[name](tf.abs(x) if abs else x)
