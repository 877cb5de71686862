"""The launchers on PyTorch tensors, and a clock: of the GPU, or of its emulated stand-in."""

import time
from collections.abc import Callable
from typing import Any

import torch

from normcheck.impl import _cuda_build
from normcheck.impl._cuda_emulator import EmulatedLaunchers
from normcheck.impl._cuda_launchers import Launchers
from normcheck.impl._cuda_torch import TorchLaunchers
from normcheck.impl._toolchain import find_compiler


class _EmulatedTorchLaunchers(TorchLaunchers):
    _stream = EmulatedLaunchers._stream


class Device:
    def __init__(self, emulated: bool) -> None:
        self.emulated = emulated
        self.name = "emulated" if emulated else torch.cuda.get_device_name()
        self.place = "cpu" if emulated else "cuda"
        self.multiprocessors = (
            4 if emulated else torch.cuda.get_device_properties(0).multi_processor_count
        )
        self.launchers: Launchers = (
            _EmulatedTorchLaunchers(_cuda_build.for_emulation(find_compiler()).library())
            if emulated
            else TorchLaunchers()
        )

    def seconds(self, function: Callable[[], Any], calls: int) -> float:
        """The time of one call, as the mean of several in a row."""
        function()  # On a GPU this also gives the host a head start, so that it is not timed.
        if self.emulated:
            before = time.perf_counter()
            for _ in range(calls):
                function()
            return (time.perf_counter() - before) / calls
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(calls):
            function()
        end.record()
        torch.cuda.synchronize()
        return start.elapsed_time(end) / 1000 / calls
