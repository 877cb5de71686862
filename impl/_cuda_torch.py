"""The CUDA launchers on PyTorch's GPU tensors and current stream."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import c_void_p
from pathlib import Path
from typing import Any

import torch

from normcheck.impl import _cuda_build
from normcheck.impl._cuda_launchers import Launchers
from normcheck.impl._toolchain import find_compiler


class TorchLaunchers(Launchers):
    def __init__(self, path: Path | None = None) -> None:
        super().__init__(path or _cuda_build.for_gpu(find_compiler()).library())

    def _dense(self, array: Any, dtype: str) -> Any:
        return array.to(getattr(torch, dtype)).contiguous()

    def _empty(self, shape: Sequence[int], dtype: str, beside: Any) -> Any:
        return torch.empty(shape, dtype=getattr(torch, dtype), device=beside.device)

    def _address(self, array: Any) -> int:
        return array.data_ptr()

    @contextmanager
    def _stream(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Iterator[c_void_p]:
        device, *others = {tensor.device for tensor in inputs if tensor is not None}
        if others or device.type != "cuda":
            places = " and ".join(sorted(map(str, [device, *others])))
            raise ValueError(f"the tensors must all be on one GPU, but are on {places}")
        # PyTorch's allocator reuses memory in the order of this stream, so scratch and dense
        # copies may be dropped as soon as the launch is queued.
        with torch.cuda.device(device):
            yield c_void_p(torch.cuda.current_stream().cuda_stream)
