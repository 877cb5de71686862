"""Registers the gradients of the norm ops. Forward mode is derived from these by TensorFlow."""

from typing import Any

import tensorflow as tf

from normcheck.impl import _arguments, _library, _norms, _plain_norms

Gradients = list[tf.Tensor | None]


@tf.RegisterGradient("NormcheckLayerNorm")
def _layer_norm_gradient(op: Any, dy: Any) -> Gradients:
    dx, dgamma, dbeta = _backward(_library.loaded_ops().normcheck_layer_norm_grad, op, dy)
    return [dx, _if_present(dgamma, op, "scale"), _if_present(dbeta, op, "center"), None]


@tf.RegisterGradient("NormcheckRmsNorm")
def _rms_norm_gradient(op: Any, dy: Any) -> Gradients:
    dx, dgamma = _backward(_library.loaded_ops().normcheck_rms_norm_grad, op, dy)
    return [dx, _if_present(dgamma, op, "scale"), None]


@tf.RegisterGradient("NormcheckLayerNormGrad")
def _layer_norm_second_derivative(op: Any, *upstream: Any) -> Gradients:
    return _second_derivative(op, upstream, centre=True)


@tf.RegisterGradient("NormcheckRmsNormGrad")
def _rms_norm_second_derivative(op: Any, *upstream: Any) -> Gradients:
    return _second_derivative(op, upstream, centre=False)


def _backward(grad_op: Any, op: Any, dy: Any) -> Any:
    x, gamma, *_, epsilon = op.inputs
    # A backward function gets the forward one's tensors through the GPU's memory.
    if not tf.executing_eagerly() and tf.is_symbolic_tensor(epsilon) and epsilon.op.type == "Const":
        epsilon = _norms.epsilon_on_host(float(tf.make_ndarray(epsilon.op.get_attr("value"))))
    attributes = {"axes": _attribute(op, "axes"), "scale": _attribute(op, "scale")}
    return grad_op(_arguments.tensor(dy, "dy"), x, gamma, epsilon, **attributes)


def _if_present(gradient: tf.Tensor, op: Any, attribute: str) -> tf.Tensor | None:
    return gradient if _attribute(op, attribute) else None


def _attribute(op: Any, name: str) -> Any:
    # A tape's stand-in for an op lists names and values. Its get_attr costs more than a small op.
    listed = getattr(op, "attrs", ())
    return listed[2 * listed[::2].index(name) + 1] if name in listed[::2] else op.get_attr(name)


def _second_derivative(op: Any, upstream: tuple[Any, ...], centre: bool) -> Gradients:
    dy, x, gamma, epsilon = op.inputs
    found = _plain_norms.backward_of_backward(
        upstream, dy, x, _if_present(gamma, op, "scale"), epsilon, _attribute(op, "axes"), centre
    )
    of_dy, of_x, of_gamma = (tf.cast(g, v.dtype) for g, v in zip(found, op.inputs, strict=False))
    return [of_dy, of_x, _if_present(of_gamma, op, "scale"), None]
