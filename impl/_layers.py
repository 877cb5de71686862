"""Keras' two norm layers with the fused ops inside. Everything but `call` is inherited."""

from typing import Any

import keras
import tensorflow as tf

from normcheck.impl import _arguments, _norms


@keras.saving.register_keras_serializable("normcheck")
class LayerNormalization(keras.layers.LayerNormalization):
    """`keras.layers.LayerNormalization`, computed by `impl.layer_norm`.

    Keras' deprecated `rms_scaling=True` is neither LayerNorm nor RMSNorm, and runs Keras' code.
    """

    def call(self, inputs: Any) -> Any:
        if self.rms_scaling or not _is_dense_float(inputs):
            return super().call(inputs)
        y = _norms.layer_norm(inputs, self.gamma, self.beta, _epsilon(self), self.axis)
        return y if y.dtype == self.compute_dtype else tf.cast(y, self.compute_dtype)


@keras.saving.register_keras_serializable("normcheck")
class RMSNormalization(keras.layers.RMSNormalization):
    """`keras.layers.RMSNormalization`, computed by `impl.rms_norm`."""

    def call(self, x: Any) -> Any:
        if not _is_dense_float(x):
            return super().call(x)
        rank, axis, epsilon = x.shape.rank, self.axis, _epsilon(self)
        if _norms.is_last(axis, x):
            return _norms.rms_norm(x, self.scale, epsilon)
        axes = [a - rank if a >= 0 else a for a in ([axis] if isinstance(axis, int) else axis)]
        if axes == list(range(-len(axes), 0)):
            return _norms.rms_norm(x, self.scale, epsilon, axes)

        wide = _arguments.compute_dtype(tf.as_dtype(x.dtype))
        scale = tf.cast(tf.convert_to_tensor(self.scale), wide)
        # Keras broadcasts the scale against the last axes, whichever ones it normalises. Weights
        # that were trained so must keep their meaning; where the shapes differ, Keras raises.
        if _broadcasts(scale.shape, x.shape):
            return tf.cast(_norms.rms_norm(tf.cast(x, wide), None, epsilon, axes) * scale, x.dtype)
        in_axis_order = tf.transpose(scale, [axes.index(a) for a in sorted(axes)])
        return _norms.rms_norm(x, in_axis_order, epsilon, axes)


def _is_dense_float(x: Any) -> bool:
    return (
        isinstance(x, tf.Tensor | tf.Variable | keras.Variable)
        and tf.as_dtype(x.dtype) in _arguments.FLOATS
        and bool(x.shape.rank)
    )


def _epsilon(layer: Any) -> Any:
    return keras.config.epsilon() if layer.epsilon is None else layer.epsilon


def _broadcasts(scale: tf.TensorShape, x: tf.TensorShape) -> bool:
    pairs = zip(scale, x[-scale.rank :], strict=True)
    return all(size == 1 or other in (size, None) for size, other in pairs)
