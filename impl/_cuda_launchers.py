"""Calls the CUDA launchers through ctypes, on the arrays of any framework."""

import ctypes
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from ctypes import byref, c_bool, c_char_p, c_double, c_int32, c_int64, c_void_p
from pathlib import Path
from typing import Any

from normcheck.impl._toolchain import BuildError
from normcheck.reference._reductions import ALLOWED_NORMS, ALLOWED_REDUCTIONS, check_name

# These follow the order of DType and Reduction in kernels/common.h.
_FLOATS = ("float16", "bfloat16", "float32", "float64")
_DTYPES = (*_FLOATS, "bool", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)))
_SUMMARY = (*ALLOWED_REDUCTIONS, *ALLOWED_NORMS, "nan_count", "inf_count")


class LaunchError(RuntimeError):
    """CUDA refused a launch, or the emulator met a fault in a kernel."""


class _Norm(ctypes.Structure):
    _fields_ = (
        ("centre", c_bool),
        ("dtype", c_int32),
        ("param_dtype", c_int32),
        ("rows", c_int64),
        ("width", c_int64),
        ("epsilon", c_double),
    )


class Launchers(ABC):
    """The functions of a candidate. A subclass says what its arrays are."""

    def __init__(self, path: Path) -> None:
        try:
            self.library = ctypes.CDLL(str(path))
        except OSError as error:
            raise BuildError(f"cannot load the CUDA kernels: {error}") from None

    @abstractmethod
    def _dense(self, array: Any, dtype: str) -> Any:
        """The values as a contiguous array of `dtype`: `array` itself if it is one."""

    @abstractmethod
    def _empty(self, shape: Sequence[int], dtype: str, beside: Any) -> Any: ...

    @abstractmethod
    def _address(self, array: Any) -> int: ...

    @abstractmethod
    def _stream(
        self, inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> AbstractContextManager[c_void_p]:
        """Makes the device of these arrays the current one, and gives the stream to launch on."""

    def layer_norm(self, x: Any, gamma: Any, beta: Any, epsilon: float) -> Any:
        return self._forward(True, x, gamma, beta, epsilon)

    def rms_norm(self, x: Any, gamma: Any, epsilon: float) -> Any:
        return self._forward(False, x, gamma, None, epsilon)

    def layer_norm_grad(self, dy: Any, x: Any, gamma: Any, epsilon: float) -> tuple[Any, ...]:
        return self._backward(True, dy, x, gamma, epsilon)

    def rms_norm_grad(self, dy: Any, x: Any, gamma: Any, epsilon: float) -> tuple[Any, ...]:
        return self._backward(False, dy, x, gamma, epsilon)[:2]

    def reduce(self, x: Any, name: str, abs: bool) -> Any:
        check_name(name)
        return self.summarize(x, abs, [name])[name]

    def summarize(self, x: Any, abs: bool, names: Sequence[str] = _SUMMARY) -> dict[str, Any]:
        dtype = _dtype(x, "x", _DTYPES)
        x, wide = self._dense(x, dtype), _compute_dtype(dtype)
        results = {n: self._empty((), "int64" if "count" in n else wide, x) for n in names}
        size = self.library.normcheck_cuda_summary_scratch
        size.restype = c_int64
        scratch = self._empty([size()], "uint8", x)
        with self._stream([x], [*results.values(), scratch]) as stream:
            self._call(
                "summary",
                self._pointer(x),
                _DTYPES.index(dtype),
                c_int64(math.prod(x.shape)),
                c_bool(abs),
                self._pointers(*map(results.get, _SUMMARY)),
                self._pointer(scratch),
                stream,
            )
        return results

    def _forward(self, centre: bool, x: Any, gamma: Any, beta: Any, epsilon: float) -> Any:
        norm, inputs = self._prepare(centre, epsilon, x, gamma=gamma, beta=beta)
        y = self._empty(x.shape, _DTYPES[norm.dtype], x)
        with self._stream(inputs, [y]) as stream:
            self._call("forward", byref(norm), self._pointers(*inputs, y), stream)
        return y

    def _backward(
        self, centre: bool, dy: Any, x: Any, gamma: Any, epsilon: float
    ) -> tuple[Any, ...]:
        if dy.shape != x.shape:
            raise ValueError(f"dy has shape {list(dy.shape)}, but x has {list(x.shape)}")
        norm, inputs = self._prepare(centre, epsilon, x, gamma=gamma)
        dtype, param_dtype = _DTYPES[norm.dtype], _DTYPES[norm.param_dtype]
        inputs = [self._dense(dy, dtype), *inputs]
        dx, dgamma = self._empty(x.shape, dtype, x), self._empty([norm.width], param_dtype, x)
        outputs = [dx, dgamma, self._empty([norm.width], param_dtype, x) if centre else None]
        buffers, size = self._pointers(*inputs, *outputs), c_int64()
        with self._stream(inputs, outputs):
            self._call("backward_scratch", byref(norm), byref(size))
        scratch = self._empty([size.value], "uint8", x)
        with self._stream(inputs, [*outputs, scratch]) as stream:
            self._call("backward", byref(norm), buffers, self._pointer(scratch), stream)
        wanted = param_dtype if gamma is None else _dtype(gamma, "gamma", _FLOATS)
        return dx, *(None if g is None else self._dense(g, wanted) for g in outputs[1:])

    def _prepare(
        self, centre: bool, epsilon: float, x: Any, **parameters: Any
    ) -> tuple[_Norm, list[Any]]:
        """The checked problem; and x and the parameters, dense and in dtypes that kernels take."""
        dtype = param_dtype = _dtype(x, "x", _FLOATS)
        if not x.shape:
            raise ValueError("x is a scalar, and has no axis to normalise over")
        if not 0 <= epsilon < math.inf:
            raise ValueError(f"epsilon must be finite and not negative, but is {epsilon}")
        *leading, width = x.shape
        for name, parameter in parameters.items():
            if parameter is not None and tuple(parameter.shape) != (width,):
                raise ValueError(
                    f"{name} has shape {list(parameter.shape)}, "
                    f"but axis -1 of x (shape {list(x.shape)}) has {width} elements"
                )
            if parameter is not None and _dtype(parameter, name, _FLOATS) != dtype:
                param_dtype = _compute_dtype(dtype)
        dense = [None if p is None else self._dense(p, param_dtype) for p in parameters.values()]
        codes = _DTYPES.index(dtype), _DTYPES.index(param_dtype)
        norm = _Norm(centre, *codes, math.prod(leading), width, epsilon)
        return norm, [self._dense(x, dtype), *dense]

    def _pointer(self, array: Any) -> c_void_p:
        return c_void_p(None if array is None else self._address(array))

    def _pointers(self, *arrays: Any) -> Any:
        """A C struct that holds nothing but these pointers."""
        return (c_void_p * len(arrays))(*map(self._pointer, arrays))

    def _call(self, name: str, *arguments: Any) -> None:
        function = getattr(self.library, f"normcheck_cuda_{name}")
        function.restype = c_char_p
        if message := function(*arguments):
            raise LaunchError(f"the CUDA {name} failed: {message.decode()}")


def _dtype(array: Any, name: str, allowed: Sequence[str]) -> str:
    dtype = getattr(array.dtype, "name", None) or str(array.dtype).removeprefix("torch.")
    if dtype not in allowed:
        raise TypeError(f"{name} has dtype {dtype}; use one of {', '.join(allowed)}")
    return dtype


def _compute_dtype(dtype: str) -> str:
    return "float32" if dtype in _FLOATS[:3] else "float64"
