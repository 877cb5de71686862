"""Our native ops, called eagerly. The gradients come from TensorFlow's autodiff."""

from normcheck import impl

FRAMEWORK = "tensorflow"
DEVICES = ("cpu",)

impl.load()  # Raises where the functions would fall back, so that plain ops are never judged.

layer_norm = impl.layer_norm
rms_norm = impl.rms_norm
reduce = impl.reduce
reduce_all = impl.summarize
