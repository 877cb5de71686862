"""Calls the CPU norm kernels on eager tensors without an op, whose dispatch rules small inputs.

It gives the op's bits, and declines wherever someone could tell the difference: under an op
callback, on another device, or when more than one plain tape is watching. Variables are read
without an op too.
"""

import ctypes
import functools
import sys
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python import _pywrap_tfe as runtime
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function import polymorphic_function
from tensorflow.python.ops import resource_variable_ops

_EagerTensor = tf.__internal__.EagerTensor
_SCOPES = ("", "/job:localhost/replica:0/task:0/device:CPU:0")
_NOBODY_WATCHES, _ONE_WATCHES = 0, 1

Gradients = list[tf.Tensor | None]


def _passed_on(derivative: Any) -> Gradients:
    return [derivative]


class DirectNorms:
    def __init__(self, library: Path, ops: Any) -> None:
        """Raises AttributeError if this TensorFlow lacks one of the functions used."""
        kernels = ctypes.PyDLL(str(library))
        bind, make = kernels.normcheck_direct_bind, kernels.normcheck_direct_functions
        bind.restype, bind.argtypes = ctypes.c_bool, (ctypes.c_void_p, ctypes.c_void_p)
        if not bind(ctypes.pythonapi._handle, ctypes.PyDLL(runtime.__file__)._handle):
            raise AttributeError("Python or TensorFlow's bindings lack a native function")
        make.restype = ctypes.py_object
        # They do not check the types of their arguments.
        self._forward, self._backward, self._read = make()
        self._watchers = runtime.TFE_Py_TapeSetPossibleGradientTypes
        self._is_on_tape = runtime.TFE_Py_TapeSetShouldRecordBackprop
        self._record = runtime.TFE_Py_TapeSetRecordOperation
        self._announce = resource_variable_ops.variable_accessed
        # No subclass, which may read in a way of its own.
        self._variable_types = (
            resource_variable_ops.ResourceVariable,
            resource_variable_ops.UninitializedVariable,  # From a saved model.
            polymorphic_function.UnliftedInitializerVariable,  # Made in a tf.function.
        )
        self._grad_ops = {True: ops.normcheck_layer_norm_grad, False: ops.normcheck_rms_norm_grad}

    def value(self, given: Any) -> Any:
        """A variable's value, read without an op; `given` itself if declined."""
        eager_context, variable = self._context_for([]), given
        if not eager_context:
            return given
        if type(given) is getattr(sys.modules.get("keras"), "Variable", None):
            variable = given.value  # It may be a tensor in Keras' stateless and autocast scopes.
            if type(variable) is _EagerTensor:
                return variable
        if type(variable) not in self._variable_types or variable._cached_value is not None:
            return given
        handle = variable._handle
        if type(handle) is not _EagerTensor or (value := self._read(eager_context, handle)) is None:
            return given
        self._announce(variable)
        self._record("ReadVariableOp", [value], [handle], _passed_on, _passed_on)
        return value

    def norm(self, centre: bool, x: Any, gamma: Any, beta: Any, epsilon: float) -> tf.Tensor | None:
        """Over the last axis; None if declined."""
        given = [x]
        for parameter in (gamma, beta):
            if parameter is not None:
                given.append(parameter)
        eager_context = self._context_for(given)
        if not eager_context:
            return None
        watchers = self._watchers(given)
        # The one watcher may be a forward accumulator. Without gamma, dbeta has the dtype of x.
        if watchers != _NOBODY_WATCHES and not (
            watchers == _ONE_WATCHES
            and self._is_on_tape(given)
            and (gamma is not None or beta is None)
        ):
            return None
        y = self._forward(eager_context, centre, x, gamma, beta, epsilon)
        if watchers and y is not None:
            backward = functools.partial(self._gradients, centre, x, gamma, epsilon, len(given))
            name = "NormcheckLayerNorm" if centre else "NormcheckRmsNorm"
            self._record(name, [y], given, backward, None)
        return y

    def _gradients(
        self, centre: bool, x: Any, gamma: Any, epsilon: float, count: int, dy: Any
    ) -> Gradients:
        given = [dy, x] if gamma is None else [dy, x, gamma]
        eager_context = self._context_for(given)
        if eager_context and self._watchers(given) == _NOBODY_WATCHES:
            found = self._backward(eager_context, centre, dy, x, gamma, epsilon)
            if found is not None:
                return found[:count]
        scale = gamma is not None
        dy, gamma = tf.convert_to_tensor(dy), gamma if scale else tf.constant([], x.dtype)
        return list(self._grad_ops[centre](dy, x, gamma, epsilon, scale=scale)[:count])

    def _context_for(self, tensors: list[Any]) -> Any:
        """The capsule of the eager context, if nothing needs to see an op on these tensors."""
        for tensor in tensors:
            if type(tensor) is not _EagerTensor:
                return None
        current = context.context()
        thread = current._thread_local_data
        if not thread.is_eager or thread.op_callbacks or thread.device_name not in _SCOPES:
            return None
        # The public property for logging takes 10 microseconds.
        return None if current._log_device_placement else current._context_handle
