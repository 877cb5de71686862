"""Registers the norm ops with `tf.vectorized_map` and `jacobian`, which would loop over them.

The mapped axis comes first, so to the ops it is just more rows. Parameters and their gradients
that differ along it are applied and summed by stock ops.
"""

from typing import Any

import tensorflow as tf
from tensorflow.python.ops.parallel_for import pfor

from normcheck.impl import _library
from normcheck.impl._arguments import compute_dtype


@pfor.RegisterPFor("NormcheckLayerNorm")
@pfor.RegisterPFor("NormcheckRmsNorm")
def _forward(call: Any) -> Any:
    call.stack_inputs([0])
    x, *parameters, _ = call.inputs
    x, epsilon, axes = x.t, call.unstacked_input(call.num_inputs - 1), call.get_attr("axes")
    centre = call.op_type == "NormcheckLayerNorm"
    flags = {name: call.get_attr(name) for name in ("scale", "center")[: 1 + centre]}
    if not any(parameter.is_stacked for parameter in parameters):
        tensors = [parameter.t for parameter in parameters]
        return pfor.wrap(_op(centre)(x, *tensors, epsilon, axes=axes, **flags), True)
    y = _normalised(x, epsilon, axes, centre)
    if flags["scale"]:
        y *= _beside(y, parameters[0], axes)
    if flags.get("center"):
        y += _beside(y, parameters[1], axes)
    return pfor.wrap(tf.cast(y, x.dtype), True)


@pfor.RegisterPFor("NormcheckLayerNormGrad")
@pfor.RegisterPFor("NormcheckRmsNormGrad")
def _backward(call: Any) -> Any:
    call.stack_inputs([0, 1])
    dy, x, gamma = call.stacked_input(0), call.stacked_input(1), call.input(2)
    epsilon, axes, scale = call.unstacked_input(3), call.get_attr("axes"), call.get_attr("scale")
    centre = call.op_type == "NormcheckLayerNormGrad"
    op, h = _op(centre, "_grad"), _normalised(x, epsilon, axes, centre)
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


def _op(centre: bool, suffix: str = "") -> Any:
    return getattr(_library.loaded_ops(), f"normcheck_{'layer' if centre else 'rms'}_norm{suffix}")


def _normalised(x: tf.Tensor, epsilon: tf.Tensor, axes: int, centre: bool) -> tf.Tensor:
    """Without parameters, in the dtype that x is computed in."""
    x = tf.cast(x, compute_dtype(x.dtype))
    absent = tf.constant([], x.dtype)
    if centre:
        return _op(centre)(x, absent, absent, epsilon, axes=axes, scale=False, center=False)
    return _op(centre)(x, absent, epsilon, axes=axes, scale=False)


def _beside(x: tf.Tensor, parameter: Any, axes: int) -> tf.Tensor:
    """The parameter, ready to broadcast over x."""
    values = tf.cast(parameter.t if parameter.is_stacked else parameter.t[None], x.dtype)
    shape, row = tf.shape(values), tf.shape(x)[-axes:]
    message = "a parameter does not have the shape of the normalised axes of x"
    same = tf.debugging.assert_equal(shape[1:], row, message)
    between = tf.ones([tf.rank(x) - 1 - axes], shape.dtype)
    with tf.control_dependencies([same]):
        return tf.reshape(values, tf.concat([shape[:1], between, row], 0))
