"""Gradients of the reductions. They are finite at zero spread, zero norm and a zero factor."""

from collections.abc import Callable

import numpy as np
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
        case "std":
            x *= 1 / _unit(x, reduce)
            return _ratio(_centred(x, reduce), reduce(x, "std")) / size(x)
        case "variance":
            # It is linear, so its derivative can go by way of zeros, where no unit can spoil it.
            fixed, unit = tf.stop_gradient(x), _unit(x, reduce)
            value = 2 * _centred(fixed / unit, reduce) / size(x) * unit
            return value + 2 * _centred(x - fixed, reduce) / size(x)
        case "prod":
            return tf.cast(_product_of_the_others(tf.cast(x, tf.float64), reduce), x.dtype)
        case "l1":
            return tf.sign(x)
        case "l2":
            x *= 1 / _unit(x, reduce)
            return _ratio(x, reduce(x, "l2"))
    return tf.ones_like(x)


def _centred(x: tf.Tensor, reduce: Reduce) -> tf.Tensor:
    d = x - reduce(x, "mean")
    return d - reduce(d, "mean")


def _unit(x: tf.Tensor, reduce: Reduce) -> tf.Tensor:
    """A power of two near the peak of x, or 1 for zeros. In that unit no difference overflows."""
    peak = reduce(tf.abs(tf.stop_gradient(x)), "max")
    limits, bits = np.finfo(x.dtype.name), tf.as_dtype(f"uint{8 * x.dtype.size}")
    exponent = tf.constant((2**limits.nexp - 1) << limits.nmant, bits)
    power = tf.bitcast(tf.bitwise.bitwise_and(tf.bitcast(peak, bits), exponent), x.dtype)
    # Its reciprocal has to be normal too: XLA would turn x / unit / norm into x / (unit * norm).
    power = tf.clip_by_value(power, limits.tiny, 1 / limits.tiny)
    return tf.stop_gradient(tf.where(tf.equal(peak, 0), tf.ones_like(power), power))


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
    rest = _product_over_each(factors, reduce)
    finite_rest = tf.where(tf.math.is_inf(rest), tf.zeros_like(x), rest)
    return tf.where(tf.equal(other_zeros, 0), rest, finite_rest * the_zero)


def _product_over_each(factors: tf.Tensor, reduce: Reduce) -> tf.Tensor:
    """None is zero. If the product does not fit, the factor most to blame is taken out first."""
    limits, fixed = np.finfo(np.float64), tf.stop_gradient(factors)
    whole = reduce(fixed, "prod")
    is_small = tf.abs(whole) < limits.tiny
    blame = tf.where(is_small, -tf.abs(fixed), tf.abs(fixed))
    blame = tf.where(tf.math.is_nan(blame), limits.max, blame)
    is_worst = tf.equal(blame, reduce(blame, "max")) & (is_small | ~tf.math.is_finite(whole))
    seen = tf.cumsum(tf.cast(tf.reshape(is_worst, [-1]), tf.int64))
    is_pivot = is_worst & tf.reshape(tf.equal(seen, 1), tf.shape(fixed))
    ones = tf.ones_like(factors)
    pivot = reduce(tf.where(is_pivot, factors, ones), "prod")
    others = tf.where(is_pivot, ones, factors)
    # Beside an infinite pivot, another infinity has to give zero like any factor, not NaN.
    relative = tf.where(tf.math.is_inf(others), tf.sign(others), others) / pivot
    return reduce(others, "prod") / tf.where(is_pivot, ones, relative)
