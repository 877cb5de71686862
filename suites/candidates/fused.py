"""Our native kernels, called eagerly. The gradients come from TensorFlow's autodiff."""

from normcheck import impl
from normcheck.suites.candidates._tensorflow import require_native_ops

FRAMEWORK = "tensorflow"

# Raises where the functions would fall back, so that plain ops are never judged.
require_native_ops()

layer_norm = impl.layer_norm
rms_norm = impl.rms_norm
reduce = impl.reduce
reduce_all = impl.summarize
