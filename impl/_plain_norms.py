"""The norms in stock TensorFlow ops: the fallback, and the source of second derivatives."""

from collections.abc import Sequence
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


def backward_of_backward(
    upstream: Sequence[Any],
    dy: tf.Tensor,
    x: tf.Tensor,
    gamma: tf.Tensor | None,
    epsilon: Any,
    axes: int,
    centre: bool,
) -> list[tf.Tensor]:
    """The gradients of dy, x and gamma from those of dx, dgamma and dbeta, which may be None.

    It is a closed form, since a tape records nothing while forward mode or a recomputation is busy.
    """
    h, r = _normalise(x, epsilon, axes, centre)
    of_dx, of_dgamma, of_dbeta, dy, gamma = (
        None if value is None else tf.cast(tf.convert_to_tensor(value), h.dtype)
        for value in (*upstream, *[None] * (not centre), dy, gamma)
    )

    def mean(values: tf.Tensor) -> tf.Tensor:
        return _row_mean(values, axes)

    def jacobian(v: tf.Tensor) -> tf.Tensor:
        """Multiplies by dh/dx, which is symmetric."""
        return r * ((v - mean(v) if centre else v) - h * mean(v * h))

    of_w = of_x = tf.zeros_like(h)
    if of_dx is not None:
        w, of_w = dy if gamma is None else dy * gamma, jacobian(of_dx)
        of_x = -r * (h * mean(w * of_w) + of_w * mean(w * h) + jacobian(w) * mean(of_dx * h))
    of_dy = of_w if gamma is None else of_w * gamma
    if of_dgamma is not None:
        of_dy, of_x = of_dy + of_dgamma * h, of_x + jacobian(of_dgamma * dy)
    if of_dbeta is not None:
        of_dy += of_dbeta
    return [of_dy, of_x, tf.reduce_sum(dy * of_w, tf.range(tf.rank(x) - axes))]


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
