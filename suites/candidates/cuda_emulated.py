"""The source of our CUDA kernels and launchers, run on the CPU with a fiber for each thread."""

from normcheck.impl._cuda_emulator import EmulatedLaunchers

EMULATED = True
DEVICES = ("cpu",)

_emulator = EmulatedLaunchers()

layer_norm = _emulator.layer_norm
layer_norm_grad = _emulator.layer_norm_grad
rms_norm = _emulator.rms_norm
rms_norm_grad = _emulator.rms_norm_grad
reduce = _emulator.reduce
reduce_all = _emulator.summarize
