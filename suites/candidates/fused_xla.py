"""Our ops under jit_compile=True, where their XLA lowering runs in place of the native kernels."""

from collections.abc import Callable
from typing import Any

from normcheck import impl
from normcheck.suites.candidates._tensorflow import assume_xla, tf
from normcheck.suites.candidates._xla import compiled, compiled_gradient

FRAMEWORK = "tensorflow"
COMPILE = compiled

# Else plain ops would be judged on a GPU without nvcc.
assume_xla()


def _for_any_epsilon(function: Callable[..., Any]) -> Callable[..., Any]:
    """As a tensor, a new epsilon needs no new compilation."""
    return lambda *arguments: function(*arguments[:-1], tf.constant(arguments[-1], tf.float64))


layer_norm = _for_any_epsilon(compiled(impl.layer_norm))
layer_norm_grad = _for_any_epsilon(compiled_gradient(impl.layer_norm, centre=True))
rms_norm = _for_any_epsilon(compiled(impl.rms_norm))
rms_norm_grad = _for_any_epsilon(compiled_gradient(impl.rms_norm, centre=False))
reduce = compiled(impl.reduce)
reduce_all = compiled(impl.summarize)
