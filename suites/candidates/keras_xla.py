"""Keras' layers and TensorFlow's reductions under jit_compile=True."""

from normcheck.suites.candidates import keras
from normcheck.suites.candidates._xla import compiled, compiled_gradient

FRAMEWORK = "tensorflow"
COMPILE = compiled

layer_norm = compiled(keras.layer_norm)
layer_norm_grad = compiled_gradient(keras.layer_norm, centre=True)
rms_norm = compiled(keras.rms_norm)
rms_norm_grad = compiled_gradient(keras.rms_norm, centre=False)
reduce = compiled(keras.reduce)
