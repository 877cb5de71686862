"""The norms in stock TensorFlow ops: the fallback, and the source of second derivatives."""

from typing import Any

import tensorflow as tf

from normcheck.impl._arguments import compute_dtype


def forward(
    x: tf.Tensor,
    gamma: tf.Tensor | None,
    beta: tf.Tensor | None,
    epsilon: Any,
    axes: int,
    centre: bool,
) -> tf.Tensor:
    y, _ = _normalise(x, epsilon, axes, centre)
    if gamma is not None:
        y *= _widened(gamma, "gamma", x, axes)
    if beta is not None:
        y += _widened(beta, "beta", x, axes)
    return tf.ensure_shape(tf.cast(y, x.dtype), x.shape)


def backward(
    dy: tf.Tensor, x: tf.Tensor, gamma: tf.Tensor | None, epsilon: Any, axes: int, centre: bool
) -> list[tf.Tensor]:
    """dx, dgamma and, if `centre`, dbeta; all in the dtype that x is computed in."""
    h, r = _normalise(x, epsilon, axes, centre)
    dy = tf.cast(dy, h.dtype)
    w = dy if gamma is None else dy * tf.cast(gamma, h.dtype)
    projected = w - h * _row_mean(w * h, axes)
    rows = tf.range(tf.rank(x) - axes)
    dgamma = tf.reduce_sum(dy * h, rows)
    if centre:
        return [r * (projected - _row_mean(w, axes)), dgamma, tf.reduce_sum(dy, rows)]
    return [r * projected, dgamma]


def _normalise(x: tf.Tensor, epsilon: Any, axes: int, centre: bool) -> tuple[tf.Tensor, tf.Tensor]:
    d = tf.cast(x, compute_dtype(x.dtype))
    if centre:
        # The second round takes out the rounding error of the first mean.
        d -= tf.stop_gradient(_row_mean(d, axes))
        d -= _row_mean(d, axes)
    epsilon = tf.cast(tf.convert_to_tensor(epsilon, tf.float64), d.dtype)
    root = tf.sqrt(_row_mean(tf.square(d), axes) + tf.stop_gradient(epsilon))
    return d / root, 1 / root


def _row_mean(values: tf.Tensor, axes: int) -> tf.Tensor:
    return tf.reduce_mean(values, list(range(-axes, 0)), keepdims=True)


def _widened(parameter: tf.Tensor, name: str, x: tf.Tensor, axes: int) -> tf.Tensor:
    if not (parameter.shape.is_fully_defined() and x.shape[-axes:].is_fully_defined()):
        # Broadcasting would accept a parameter of one element in silence.
        message = f"{name} does not have the shape of the normalised axes of x"
        same = tf.debugging.assert_equal(tf.shape(parameter), tf.shape(x)[-axes:], message)
        with tf.control_dependencies([same]):
            parameter = tf.identity(parameter)
    return tf.cast(parameter, compute_dtype(x.dtype))
