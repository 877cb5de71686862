"""Each array library behind one interface. None is imported until a candidate asks for it."""

import functools
import importlib
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from normcheck.reference._dtypes import Array
from normcheck.reference._foreign import packages_of, to_numpy
from normcheck.suites._usages import TWICE, Y_CHANGED

Function = Callable[..., Any]
Pullback = Callable[[Any], Sequence[Any]]


class NotDifferentiableError(Exception):
    """The framework's autodiff does not reach through the candidate."""


class Framework:
    """numpy, and the base of the others."""

    module = "numpy"
    has_views = True
    has_negative_strides = True
    has_autodiff = False

    def __init__(self, device: str) -> None:
        self.device = device
        self.library: Any = importlib.import_module(self.module)

    def device_name(self) -> str:
        """The GPU in use. Raises if `device` is "gpu" and there is none."""
        return ""

    @property
    def operations(self) -> Any:
        """The module with its `tile` and `reshape`."""
        return self.library

    def all(self, flags: Any) -> bool:
        return bool(flags.all())

    def take(self, array: Any, indexes: Any) -> Any:
        """Along the first axis."""
        return array[indexes]

    def expect(self, arrays: Iterable[Array]) -> None:
        """Called with the arrays of a call, before they are uploaded."""

    def upload(self, array: Array) -> Any:
        return array

    def view(self, flat: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Any:
        """Strides and offset count elements."""
        size = flat.itemsize
        return np.ndarray(shape, flat.dtype, flat, offset * size, [s * size for s in strides])

    def afresh(self, value: Any) -> Any:
        """For a second reading. TensorFlow and JAX keep their first copy of a GPU's array."""
        return value

    def refill(self, flat: Any, values: Array) -> None:
        flat[...] = self.upload(values)

    def set_inference(self, is_inference: bool) -> None:
        """Says whether the coming calls are of a forward function that no gradient follows."""

    def writable(self, tensor: Any) -> Any:
        """For an input inside `vjp` that the function may overwrite. No value is copied."""
        return tensor

    def vjp(self, function: Function, inputs: Sequence[Any], usage: str) -> tuple[Any, Pullback]:
        """The pullback gives one gradient for each input."""
        raise NotDifferentiableError(f"{self.module} has no autodiff")

    def wait(self, result: Any) -> None:
        """Returns when all work on the device is done."""

    def finish(self, values: Iterable[Any]) -> None:
        """Like `wait`, for results that need not be this framework's arrays."""
        values = list(values)
        for value in filter(may_be_unfinished, values):
            if hasattr(value, "block_until_ready"):
                value.block_until_ready()
            elif self.device == "cpu":  # From a GPU, this would be a copy.
                to_numpy(value)
        self.wait(values)


class Torch(Framework):
    module = "torch"
    has_negative_strides = False
    has_autodiff = True

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self._grad_mode = self.library.is_grad_enabled()

    def set_inference(self, is_inference: bool) -> None:
        self.library.set_grad_enabled(self._grad_mode and not is_inference)

    def expect(self, arrays: Iterable[Array]) -> None:
        # After eight shapes, torch.compile would raise, or run the uncompiled code in silence.
        if "torch._dynamo" in sys.modules:
            config = sys.modules["torch._dynamo"].config
            config.cache_size_limit = config.accumulated_cache_size_limit = 10**6

    def device_name(self) -> str:
        if self.device == "gpu" and not self.library.cuda.is_available():
            raise RuntimeError("PyTorch finds no GPU")
        return self.library.cuda.get_device_name() if self.device == "gpu" else ""

    def upload(self, array: Array) -> Any:
        if array.dtype == ml_dtypes.bfloat16:
            tensor = self.library.from_numpy(array.view(np.int16)).view(self.library.bfloat16)
        else:
            tensor = self.library.from_numpy(array)
        return tensor.cuda() if self.device == "gpu" else tensor

    def view(self, flat: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Any:
        return flat.as_strided(shape, strides, offset)

    def writable(self, tensor: Any) -> Any:
        # An in-place operation is an error on a leaf of the graph, and has its own rules on a view.
        return self._attach(tensor.detach(), tensor)

    @functools.cached_property
    def _attach(self) -> Any:
        def forward(context: Any, memory: Any, leaf: Any) -> Any:
            context.mark_dirty(memory)
            return memory

        methods: Any = {"forward": forward, "backward": lambda context, dy: (None, dy)}
        methods = {name: staticmethod(method) for name, method in methods.items()}
        function: Any = type("Attach", (self.library.autograd.Function,), methods)
        return function.apply

    def vjp(self, function: Function, inputs: Sequence[Any], usage: str) -> tuple[Any, Pullback]:
        torch = self.library
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        try:
            with torch.enable_grad():
                y = function(*leaves)
        except (RuntimeError, BufferError) as error:
            signs = ("requires grad", "require grad", "automatic differentiation")
            if any(sign in str(error) for sign in signs):
                raise NotDifferentiableError(str(error)) from error
            raise
        if not getattr(y, "requires_grad", False):
            raise NotDifferentiableError("the result is not attached to the autograd graph")
        result = y
        if usage == Y_CHANGED:
            with torch.enable_grad():
                result = y.detach().clone()
                y.add_(1)

        def pullback(dy: Any) -> Sequence[Any]:
            try:
                if usage == TWICE:
                    torch.autograd.grad(y, leaves, dy * 2, retain_graph=True, allow_unused=True)
                return torch.autograd.grad(y, leaves, dy, materialize_grads=True)
            except RuntimeError as error:
                signs = ("must implement", "derivative for", "no autograd formula")
                if any(sign in str(error) for sign in signs):
                    raise NotDifferentiableError(str(error)) from error
                raise

        return result, pullback

    def wait(self, result: Any) -> None:
        if self.device == "gpu":
            self.library.cuda.synchronize()


class TensorFlow(Framework):
    module = "tensorflow"
    has_views = has_negative_strides = False
    has_autodiff = True

    def device_name(self) -> str:
        if self.device != "gpu":
            return ""
        config = self.library.config
        for gpu in config.list_physical_devices("GPU"):
            return config.experimental.get_device_details(gpu).get("device_name", "GPU")
        raise RuntimeError("TensorFlow finds no GPU")

    def all(self, flags: Any) -> bool:
        return bool(self.library.reduce_all(flags))

    def take(self, array: Any, indexes: Any) -> Any:
        return self.library.gather(array, indexes)

    def upload(self, array: Array) -> Any:
        tensor = self.library.convert_to_tensor(array)
        # TensorFlow keeps an interim copy of the array until some tensor is freed, as this one is.
        self.library.convert_to_tensor([0.0])
        if self.device != "gpu":
            return tensor
        with self.library.device("GPU:0"):
            return self.library.identity(tensor)

    def afresh(self, value: Any) -> Any:
        is_on_gpu = self.device == "gpu" and isinstance(value, self.library.Tensor)
        return self.library.identity(value) if is_on_gpu else value

    def vjp(self, function: Function, inputs: Sequence[Any], usage: str) -> tuple[Any, Pullback]:
        tf = self.library
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            y = function(*inputs)

        def pullback(dy: Any) -> Sequence[Any]:
            try:
                found = tape.gradient(y, inputs, dy) if tf.is_tensor(y) else [None]
            except LookupError as error:
                raise NotDifferentiableError(str(error)) from error
            if all(gradient is None for gradient in found):
                raise NotDifferentiableError("the tape does not connect the result to the inputs")
            pairs = zip(found, inputs, strict=True)
            return [tf.zeros_like(v) if g is None else tf.convert_to_tensor(g) for g, v in pairs]

        return y, pullback

    def wait(self, result: Any) -> None:
        if self.device == "gpu":
            self.library.test.experimental.sync_devices()


class Jax(Framework):
    module = "jax"
    has_views = has_negative_strides = False
    has_autodiff = True

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self._always_x64 = bool(self.library.config.jax_enable_x64)

    @property
    def operations(self) -> Any:
        return self.library.numpy

    def expect(self, arrays: Iterable[Array]) -> None:
        # Without x64, a float64 input becomes float32. With it, a kernel's own jnp.zeros is
        # float64, which it is not in production.
        wide = any(array.itemsize == 8 or array.dtype.kind in "biu" for array in arrays)
        self.library.config.update("jax_enable_x64", self._always_x64 or wide)

    def device_name(self) -> str:
        return self.library.devices("gpu")[0].device_kind if self.device == "gpu" else ""

    def upload(self, array: Array) -> Any:
        return self.library.device_put(array, self.library.devices(self.device)[0])

    def afresh(self, value: Any) -> Any:
        if self.device != "gpu" or not isinstance(value, self.library.Array):
            return value
        config, was_wide = self.library.config, self.library.config.jax_enable_x64
        config.update("jax_enable_x64", True)  # Else the copy of an earlier float64 is float32.
        try:
            return value.copy()
        finally:
            config.update("jax_enable_x64", was_wide)

    def vjp(self, function: Function, inputs: Sequence[Any], usage: str) -> tuple[Any, Pullback]:
        try:
            return self.library.vjp(function, *inputs)
        except (ValueError, TypeError, NotImplementedError) as error:
            signs = ("jvp", "differentiat", "traced array", "tracer", "linearization failed")
            if any(sign in str(error).lower() for sign in signs):
                raise NotDifferentiableError(str(error).partition("\n")[0]) from error
            raise

    def wait(self, result: Any) -> None:
        self.library.block_until_ready(result)


class CuPy(Framework):
    module = "cupy"

    def device_name(self) -> str:
        if self.device != "gpu":
            raise RuntimeError("CuPy arrays live on a GPU; pass --device gpu")
        return self.library.cuda.runtime.getDeviceProperties(0)["name"].decode()

    def upload(self, array: Array) -> Any:
        return self.library.asarray(array)

    def view(self, flat: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Any:
        size = flat.itemsize
        byte_strides = tuple(s * size for s in strides)
        return self.library.ndarray(shape, flat.dtype, flat.data + offset * size, byte_strides)

    def wait(self, result: Any) -> None:
        self.library.cuda.Device().synchronize()


FRAMEWORKS = {kind.module: kind for kind in (Framework, TensorFlow, Torch, Jax, CuPy)}


def may_be_unfinished(value: Any) -> bool:
    """Whether a result is of a kind that can be computed after the call, as JAX's are."""
    eager = {"numpy", "torch", "cupy", "tensorflow", "keras"}
    return not (value is None or isinstance(value, int | float) or packages_of(value) & eager)
