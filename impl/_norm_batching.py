"""Registers the norm ops with `tf.vectorized_map` and `jacobian`, which would loop over them.

The mapped axis comes first, so to the ops it is just more rows. Parameters and their gradients
that differ along it are applied and summed by stock ops.
"""

from typing import Any

import tensorflow as tf
from tensorflow.python.ops.parallel_for import pfor

from normcheck.impl import _library
from normcheck.impl._arguments import compute_dtype
from normcheck.impl._norms import over_last_axes


@pfor.RegisterPFor("NormcheckLayerNorm")
@pfor.RegisterPFor("NormcheckRmsNorm")
def _forward(call: Any) -> Any:
    call.stack_inputs([0])
    x, epsilon = call.stacked_input(0), call.unstacked_input(call.num_inputs - 1)
    axes, centre = call.get_attr("axes"), call.op_type == "NormcheckLayerNorm"
    gamma = call.input(1) if call.get_attr("scale") else None
    beta = call.input(2) if centre and call.get_attr("center") else None
    if not any(p.is_stacked for p in (gamma, beta) if p is not None):
        gamma, beta = (None if p is None else p.t for p in (gamma, beta))
        return pfor.wrap(over_last_axes(x, gamma, beta, epsilon, axes, centre, None), True)
    y = _normalised(x, epsilon, axes, centre)
    if gamma is not None:
        y *= _beside(y, gamma, axes)
    if beta is not None:
        y += _beside(y, beta, axes)
    return pfor.wrap(tf.cast(y, x.dtype), True)


@pfor.RegisterPFor("NormcheckLayerNormGrad")
@pfor.RegisterPFor("NormcheckRmsNormGrad")
def _backward(call: Any) -> Any:
    call.stack_inputs([0, 1])
    dy, x, gamma = call.stacked_input(0), call.stacked_input(1), call.input(2)
    epsilon, axes, scale = call.unstacked_input(3), call.get_attr("axes"), call.get_attr("scale")
    centre = call.op_type == "NormcheckLayerNormGrad"
    ops, h = _library.loaded_ops(), _normalised(x, epsilon, axes, centre)
    op = ops.normcheck_layer_norm_grad if centre else ops.normcheck_rms_norm_grad
    wide_dy = tf.cast(dy, h.dtype)
    if gamma.is_stacked:
        w = wide_dy * _beside(h, gamma, axes) if scale else wide_dy
        absent = tf.constant([], h.dtype)
        dx = op(w, tf.cast(x, h.dtype), absent, epsilon, axes=axes, scale=False)[0]
    else:
        dx = op(dy, x, gamma.t, epsilon, axes=axes, scale=scale)[0]
    rows = tf.range(1, tf.rank(x) - axes)
    sums = [tf.reduce_sum(terms, rows) for terms in (wide_dy * h, wide_dy)[: 1 + centre]]
    pairs = zip([dx, *sums], call.outputs, strict=True)
    return [pfor.wrap(tf.cast(value, like.dtype), True) for value, like in pairs]


def _normalised(x: tf.Tensor, epsilon: tf.Tensor, axes: int, centre: bool) -> tf.Tensor:
    """Without parameters, in the dtype that x is computed in."""
    wide = tf.cast(x, compute_dtype(x.dtype))
    return over_last_axes(wide, None, None, epsilon, axes, centre, None)


def _beside(x: tf.Tensor, parameter: Any, axes: int) -> tf.Tensor:
    """The parameter, ready to broadcast over x."""
    values = tf.cast(parameter.t if parameter.is_stacked else parameter.t[None], x.dtype)
    shape, row = tf.shape(values), tf.shape(x)[-axes:]
    message = "a parameter does not have the shape of the normalised axes of x"
    same = tf.debugging.assert_equal(shape[1:], row, message)
    between = tf.ones([tf.rank(x) - 1 - axes], shape.dtype)
    with tf.control_dependencies([same]):
        return tf.reshape(values, tf.concat([shape[:1], between, row], 0))
