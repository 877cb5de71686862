"""Reductions of all elements of a tensor: one at a time, or all nine in one pass."""

from typing import Any

import tensorflow as tf

from normcheck.impl import _arguments, _library, _plain_reductions, _reduction_gradients
from normcheck.reference._reductions import ALLOWED_NORMS, ALLOWED_REDUCTIONS, check_name


@_arguments.without_autograph
def reduce(x: Any, name: str, abs: bool = False) -> tf.Tensor:
    """The reduction `name` of all elements of `x`, or of their absolute values. Differentiable.

    The result is float32 for floats of up to 32 bits, and float64 for every other dtype.
    """
    check_name(name)
    x, abs = _real_tensor(x), bool(abs)
    if ops := _library.native_ops(x):
        return ops.normcheck_reduce(x, R=_arguments.compute_dtype(x.dtype), reduction=name, abs=abs)

    @tf.custom_gradient
    def with_our_gradient(x: tf.Tensor) -> Any:
        value = _plain_reductions.reduce(_plain_reductions.widened(x, abs), name)
        return value, lambda dy: _reduction_gradients.gradient(dy, x, name, abs, reduce)

    return with_our_gradient(x)


@_arguments.without_autograph
def summarize(x: Any, abs: bool = False) -> dict[str, tf.Tensor]:
    """All nine reductions by name, with "nan_count" and "inf_count". Not differentiable."""
    x, abs = _real_tensor(x), bool(abs)
    if ops := _library.native_ops(x):
        summary = ops.normcheck_summarize(x, R=_arguments.compute_dtype(x.dtype), abs=abs)
        return dict(summary._asdict())
    values = tf.stop_gradient(_plain_reductions.widened(x, abs))
    return {
        **{
            name: _plain_reductions.reduce(values, name)
            for name in ALLOWED_REDUCTIONS + ALLOWED_NORMS
        },
        "nan_count": tf.math.count_nonzero(tf.math.is_nan(values)),
        "inf_count": tf.math.count_nonzero(tf.math.is_inf(values)),
    }


def _real_tensor(x: Any) -> tf.Tensor:
    x = _arguments.tensor(x, "x")
    if not (x.dtype in _arguments.FLOATS or x.dtype.is_bool or _is_whole_bytes_integer(x.dtype)):
        raise TypeError(
            f"x has dtype {x.dtype.name}; use float16, bfloat16, float32, float64, "
            "an integer dtype of 8 to 64 bits, or bool"
        )
    return x


def _is_whole_bytes_integer(dtype: tf.DType) -> bool:
    return bool(dtype.is_integer) and dtype.name.endswith(("8", "16", "32", "64"))


@tf.RegisterGradient("NormcheckReduce")
def _reduce_gradient(op: Any, dy: tf.Tensor) -> tf.Tensor | None:
    name = tf.compat.as_str(op.get_attr("reduction"))
    return _reduction_gradients.gradient(dy, op.inputs[0], name, op.get_attr("abs"), reduce)


tf.no_gradient("NormcheckSummarize")
