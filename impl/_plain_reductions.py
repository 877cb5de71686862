"""The reductions in stock TensorFlow ops, for when the native ones are not available."""

import math

import tensorflow as tf

from normcheck.impl._arguments import compute_dtype


def widened(x: tf.Tensor, abs: bool) -> tf.Tensor:
    values = tf.cast(x, compute_dtype(x.dtype))
    return tf.abs(values) if abs else values


def reduce(x: tf.Tensor, name: str) -> tf.Tensor:
    match name:
        case "min" | "max":
            extreme = tf.reduce_min(x) if name == "min" else tf.reduce_max(x)
            # Under XLA on CPU, those two skip NaN.
            nan = tf.constant(math.nan, x.dtype)
            return tf.where(tf.reduce_any(tf.math.is_nan(x)), nan, extreme)
        case "mean":
            return tf.reduce_sum(x) / size(x)
        case "std":
            return tf.sqrt(reduce(x, "variance"))
        case "variance":
            d = x - reduce(x, "mean")
            return reduce(tf.square(d - reduce(d, "mean")), "mean")
        case "prod":
            return tf.reduce_prod(x)
        case "l1":
            return tf.reduce_sum(tf.abs(x))
        case "l2":
            return tf.sqrt(tf.reduce_sum(tf.square(x)))
    return tf.reduce_sum(x)


def size(x: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.size(x, tf.int64), x.dtype)
