"""Describes dtypes and variables in plain Python values."""

import contextlib
import sys
from typing import Any

import numpy as np
import tensorflow as tf

from normcheck.impl._variables import get_variable_name
from normcheck.impl.graph import _program


def convert_dtype_to_string(dtype: Any) -> str:
    """The name, such as "float32", of a `tf.DType`, a `DataType` enum value or a numpy dtype."""
    is_numpy = isinstance(dtype, np.dtype) or (
        isinstance(dtype, type) and issubclass(dtype, np.generic)
    )
    if is_numpy or isinstance(dtype, tf.DType) or type(dtype) is int:
        with contextlib.suppress(TypeError):
            return str(tf.as_dtype(dtype).base_dtype.name)
    raise TypeError(f"{dtype!r} is not a tf.DType, a DataType enum value or a numpy dtype")


def get_variable_info(var: Any, program: Any = None) -> dict[str, Any]:
    """A variable's name, dtype, shape, trainable, device, constraint and regularizer.

    `var` is a TensorFlow or Keras variable, or the `NodeDef` of one. A node does not know whether
    it is trainable: that is None, unless its `program` is a `MetaGraphDef`.
    """
    keras = sys.modules.get("keras")
    if isinstance(var, tf.compat.v1.NodeDef):
        if var.op not in _program.VARIABLE_OPS:
            raise TypeError(f"{var.name} is a {var.op} node, not a variable")
        dtype, shape = var.attr["dtype"].type, tf.TensorShape(var.attr["shape"].shape)
        trainable, device = is_trainable(var, program), var.device
    elif isinstance(var, tf.Variable) or (keras and isinstance(var, keras.Variable)):
        dtype, shape = tf.as_dtype(var.dtype), tf.TensorShape(var.shape)
        trainable, device = var.trainable, getattr(var, "device", None) or _keras_device(var)
    else:
        raise TypeError(f"expected a variable or the NodeDef of one, not {type(var).__name__}")
    return {
        "name": get_variable_name(var),
        "dtype": convert_dtype_to_string(dtype),
        "shape": None if shape.rank is None else tuple(shape.as_list()),
        "trainable": trainable,
        "device": device,
        "constraint": getattr(var, "constraint", None),
        "regularizer": getattr(var, "regularizer", None),
    }


def is_trainable(node: Any, program: Any) -> bool | None:
    if program is None or _program.graph_of(program) is program:
        return None
    listed = _program.collection_entries(program, tf.compat.v1.GraphKeys.TRAINABLE_VARIABLES)
    if any(_program.node_name(entry.variable_name) == node.name for entry in listed):
        return True
    saved = (entry.variable for entry in program.object_graph_def.nodes)
    return any(variable.name == node.name and variable.trainable for variable in saved)


def _keras_device(var: Any) -> str:
    return "" if isinstance(var, tf.Variable) else var.value.device
