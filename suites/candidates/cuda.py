"""Our CUDA kernels, launched directly on PyTorch's tensors and stream. No TensorFlow is needed."""

import torch

from normcheck.impl._cuda_torch import TorchLaunchers
from normcheck.impl._toolchain import BuildError

FRAMEWORK = "torch"
DEVICES = ("gpu",)

if not torch.cuda.is_available():
    raise BuildError(
        "it needs --device gpu, and a GPU that PyTorch can use. Without one, run cuda-emulated"
    )

_launchers = TorchLaunchers()

layer_norm = _launchers.layer_norm
layer_norm_grad = _launchers.layer_norm_grad
rms_norm = _launchers.rms_norm
rms_norm_grad = _launchers.rms_norm_grad
reduce = _launchers.reduce
reduce_all = _launchers.summarize
