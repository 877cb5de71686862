"""Gradients of the reductions. They are finite at zero spread, zero norm and a zero factor."""

from collections.abc import Callable

import tensorflow as tf

from normcheck.impl._plain_reductions import size, widened

Reduce = Callable[[tf.Tensor, str], tf.Tensor]


def gradient(dy: tf.Tensor, x: tf.Tensor, name: str, abs: bool, reduce: Reduce) -> tf.Tensor | None:
    """`reduce` is itself differentiable, which gives the higher derivatives."""
    if not x.dtype.is_floating:
        return None
    slope = _slope(widened(x, abs), name, reduce)
    if abs:
        slope *= tf.sign(widened(x, False))
    return tf.cast(dy * slope, x.dtype)


def _slope(x: tf.Tensor, name: str, reduce: Reduce) -> tf.Tensor:
    match name:
        case "min" | "max":
            ties = tf.cast(tf.equal(x, reduce(x, name)), x.dtype)
            return ties / reduce(ties, "sum")
        case "mean":
            return tf.ones_like(x) / size(x)
        case "std" | "variance":
            d = x - reduce(x, "mean")
            d -= reduce(d, "mean")
            per_element = 2 * d if name == "variance" else _ratio(d, reduce(x, "std"))
            return per_element / size(x)
        case "prod":
            return tf.cast(_product_of_the_others(tf.cast(x, tf.float64), reduce), x.dtype)
        case "l1":
            return tf.sign(x)
        case "l2":
            return _ratio(x, reduce(x, "l2"))
    return tf.ones_like(x)


def _ratio(values: tf.Tensor, norm: tf.Tensor) -> tf.Tensor:
    """At a norm of zero every value is zero too, and so is the result."""
    return values / tf.where(tf.equal(norm, 0), tf.ones_like(norm), norm)


def _product_of_the_others(x: tf.Tensor, reduce: Reduce) -> tf.Tensor:
    is_zero = tf.equal(x, 0)
    factors = tf.where(is_zero, tf.ones_like(x), x)
    other_zeros = tf.math.count_nonzero(is_zero) - tf.cast(is_zero, tf.int64)
    # The one other zero enters as itself, not as a constant, for the second derivative's sake.
    zeros = tf.where(is_zero, x, tf.zeros_like(x))
    the_zero = tf.where(tf.equal(other_zeros, 1), tf.reduce_sum(zeros) - zeros, tf.zeros_like(x))
    rest = reduce(factors, "prod") / factors
    finite_rest = tf.where(tf.math.is_inf(rest), tf.zeros_like(x), rest)
    return tf.where(tf.equal(other_zeros, 0), rest, finite_rest * the_zero)
