"""LayerNorm and RMSNorm for any axes and dtypes, on top of ops that take the last axes."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

from normcheck.impl import _arguments, _library, _plain_norms

_EagerTensor = tf.__internal__.EagerTensor
_EAGER_TYPES = (_EagerTensor, ResourceVariable)
_REFUSALS = (tf.errors.InvalidArgumentError, tf.errors.NotFoundError)


@_arguments.without_autograph
def layer_norm(
    x: Any,
    gamma: Any = None,
    beta: Any = None,
    epsilon: Any = 1e-5,
    axis: int | Sequence[int] = -1,
) -> tf.Tensor:
    """(x - mean) / sqrt(variance + epsilon) * gamma + beta over `axis`, in the dtype of `x`.

    The dimensions of gamma and beta follow the sorted axes. Differentiable in x, gamma and beta.
    """
    y = _plain_call(True, x, gamma, beta, epsilon, axis)
    return norm(x, gamma, beta, epsilon, axis, centre=True) if y is None else y


@_arguments.without_autograph
def rms_norm(
    x: Any, gamma: Any = None, epsilon: Any = 1e-6, axis: int | Sequence[int] = -1
) -> tf.Tensor:
    """x / sqrt(mean(x^2) + epsilon) * gamma over `axis`, in the dtype of `x`.

    The dimensions of gamma follow the sorted axes. Differentiable in x and gamma.
    """
    y = _plain_call(False, x, gamma, None, epsilon, axis)
    return norm(x, gamma, None, epsilon, axis, centre=False) if y is None else y


def _plain_call(
    centre: bool, x: Any, gamma: Any, beta: Any, epsilon: Any, axis: Any
) -> tf.Tensor | None:
    """An eager call over the last axis goes straight to C++, which checks it far faster.

    If that refuses it, the general path converts what needs converting, or says what is wrong.
    """
    if type(x) not in _EAGER_TYPES or type(epsilon) is not float or not is_last(axis, x):
        return None
    if not tf.executing_eagerly() or not (ops := _library.native_ops(x)):
        return None
    if direct := _library.direct_norms():
        if type(x) is not _EagerTensor:
            x = direct.value(x)
        if gamma is not None and type(gamma) is not _EagerTensor:
            gamma = direct.value(gamma)
        if beta is not None and type(beta) is not _EagerTensor:
            beta = direct.value(beta)
        if (y := direct.norm(centre, x, gamma, beta, epsilon)) is not None:
            return y
    dtype, parameters = x.dtype, (gamma, beta) if centre else (gamma,)
    for parameter in parameters:
        if type(parameter) not in _EAGER_TYPES:
            return None
        if parameter.dtype is not dtype and (
            parameter.dtype is not tf.float32 or dtype is tf.float64
        ):
            return None
    op = ops.normcheck_layer_norm if centre else ops.normcheck_rms_norm
    try:
        return op(x, *parameters, _eager_epsilon(epsilon))
    except _REFUSALS:
        return None


def is_last(axis: Any, x: Any) -> bool:
    if isinstance(axis, (list, tuple)) and len(axis) == 1:  # Keras keeps a subclass of list.
        (axis,) = axis
    return type(axis) is int and (axis == -1 or axis + 1 == x.shape.rank)


def norm(
    x: Any, gamma: Any, beta: Any, epsilon: Any, axis: Any, centre: bool, name: str | None = None
) -> tf.Tensor:
    x = _arguments.float_tensor(x, "x")
    epsilon = _arguments.checked_epsilon(epsilon)
    gamma, beta = _parameters(x.dtype, gamma, beta)
    if is_last(axis, x) and tf.executing_eagerly() and _library.native_ops(x):
        # The op checks the shapes itself, far faster. If it objects, the checks below say why.
        try:
            return over_last_axes(x, gamma, beta, epsilon, 1, centre, name)
        except tf.errors.InvalidArgumentError:
            pass

    axes = _arguments.negative_axes(axis, x.shape)
    for label, parameter in (("gamma", gamma), ("beta", beta)):
        if parameter is not None:
            _arguments.check_parameter(parameter, label, x.shape, axes, axis)
    if axes[0] == -len(axes):
        return over_last_axes(x, gamma, beta, epsilon, len(axes), centre, name)
    rank = x.shape.rank
    order = [a for a in range(rank) if a - rank not in axes] + [a + rank for a in axes]
    y = over_last_axes(tf.transpose(x, order), gamma, beta, epsilon, len(axes), centre, None)
    return tf.transpose(y, [order.index(a) for a in range(rank)], name=name)


def _parameters(dtype: tf.DType, gamma: Any, beta: Any) -> list[tf.Tensor | None]:
    """gamma and beta in one dtype that the ops take: that of x, or the one it is computed in."""
    wide = _arguments.compute_dtype(dtype)
    parameters = [
        None if value is None else _arguments.float_tensor(value, name, wide)
        for name, value in (("gamma", gamma), ("beta", beta))
    ]
    if all(p is None or p.dtype == dtype for p in parameters):
        return parameters
    return [p if p is None or p.dtype == wide else tf.cast(p, wide) for p in parameters]


def over_last_axes(
    x: tf.Tensor,
    gamma: tf.Tensor | None,
    beta: tf.Tensor | None,
    epsilon: Any,
    axes: int,
    centre: bool,
    name: str | None,
) -> tf.Tensor:
    ops = _library.native_ops(x)
    if ops is None:
        return tf.identity(_plain_norms.forward(x, gamma, beta, epsilon, axes, centre), name)
    scale, center = gamma is not None, beta is not None
    # The op ignores an input that its attributes call absent, so any tensor can fill the place.
    filler = gamma if scale else beta if center else _filler(x.dtype)
    gamma, beta = gamma if scale else filler, beta if center else filler
    if type(epsilon) is float:
        epsilon = _eager_epsilon(epsilon) if tf.executing_eagerly() else epsilon_on_host(epsilon)
    if centre:
        return ops.normcheck_layer_norm(
            x, gamma, beta, epsilon, axes=axes, scale=scale, center=center, name=name
        )
    return ops.normcheck_rms_norm(x, gamma, epsilon, axes=axes, scale=scale, name=name)


def epsilon_on_host(epsilon: float) -> tf.Tensor:
    """TensorFlow would put a number on the GPU, and wait for all work there to copy it back."""
    with tf.device("CPU:0"):
        return tf.constant(epsilon, tf.float64, name="normcheck_epsilon")


_eager_epsilon = functools.lru_cache(64)(epsilon_on_host)


def _filler(dtype: tf.DType) -> tf.Tensor:
    return _eager_filler(dtype) if tf.executing_eagerly() else tf.constant([], dtype)


@functools.cache
def _eager_filler(dtype: tf.DType) -> tf.Tensor:
    return tf.constant([], dtype)
