"""Our ops under jit_compile=True, where their XLA lowering runs in place of the native kernels."""

from normcheck import impl
from normcheck.suites.candidates._xla import compiled, compiled_gradient

FRAMEWORK = "tensorflow"
COMPILE = compiled

impl.load()

layer_norm = compiled(impl.layer_norm)
layer_norm_grad = compiled_gradient(impl.layer_norm, centre=True)
rms_norm = compiled(impl.rms_norm)
rms_norm_grad = compiled_gradient(impl.rms_norm, centre=False)
reduce = compiled(impl.reduce)
reduce_all = compiled(impl.summarize)
