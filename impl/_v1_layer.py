"""The TF1-style LayerNorm layer, which makes its variables with `get_variable`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.ops.variable_scope import _get_default_variable_store

from normcheck.impl import _arguments, _norms

_v1 = tf.compat.v1

Collections = str | Sequence[str] | None

# Eager TensorFlow keeps no variables by name, so its `reuse` silently makes new ones.
_eager_variables: dict[str, dict[tuple[int, tf.DType], tf.Variable]] = {}


@_arguments.without_autograph
def layer_norm_custom(
    inputs: Any,
    center: bool = True,
    scale: bool = True,
    activation_fn: Callable[[tf.Tensor], tf.Tensor] | None = None,
    reuse: Any = None,
    variables_collections: Collections | Mapping[str, Collections] = None,
    outputs_collections: Collections = None,
    trainable: bool = True,
    epsilon: float = 1e-12,
    scope: Any = None,
) -> tf.Tensor:
    """LayerNorm over the last axis, with the variables `beta` and `gamma` under `scope`.

    `scope` defaults to "LayerNorm". `variables_collections` names further collections for both
    variables, or maps "beta" and "gamma" to their own.
    """
    if scope is None and reuse:
        scope = "LayerNorm"
    with _v1.variable_scope(scope, "LayerNorm", [inputs], reuse=reuse) as variable_scope:
        inputs = _arguments.float_tensor(inputs, "inputs")
        if inputs.shape.rank is None:
            raise ValueError("inputs has undefined rank; give it a static shape")
        if inputs.shape.rank == 0:
            raise ValueError("inputs is a scalar, and has no last axis to normalise over")
        width = tf.compat.dimension_value(inputs.shape[-1])
        if width is None:
            raise ValueError(f"inputs (shape {inputs.shape}) has undefined last dimension")
        checked_epsilon = _arguments.checked_epsilon(epsilon)

        def parameter(name: str, initializer: Any) -> tf.Variable:
            collections = variables_collections
            if isinstance(collections, Mapping):
                collections = collections.get(name)
            keys = [_v1.GraphKeys.GLOBAL_VARIABLES, _v1.GraphKeys.MODEL_VARIABLES]
            path = f"{variable_scope.name}/{name}"
            variable = _shared_eagerly(path, reuse, width, inputs.dtype)
            if variable is None:
                variable = _v1.get_variable(
                    name, [width], inputs.dtype, initializer, trainable=trainable, collections=keys
                )
            if _lacks_store():
                _eager_variables.setdefault(path, {})[width, inputs.dtype] = variable
            _collect(variable, collections)
            return variable

        beta = parameter("beta", _v1.zeros_initializer()) if center else None
        gamma = parameter("gamma", _v1.ones_initializer()) if scale else None
        outputs = _norms.norm(
            inputs, gamma, beta, checked_epsilon, -1, centre=True, name="LayerNormFusedCustom"
        )
        if activation_fn is not None:
            outputs = activation_fn(outputs)
        _collect(outputs, outputs_collections)
        return outputs


def _lacks_store() -> bool:
    """Whether `get_variable` forgets what it makes. A graph or an EagerVariableStore keeps it."""
    return bool(tf.executing_eagerly() and not _get_default_variable_store()._store_eager_variables)


def _shared_eagerly(path: str, reuse: Any, width: int, dtype: tf.DType) -> tf.Variable | None:
    """An eager scope always reports AUTO_REUSE, so a variable that exists and fits is shared."""
    if not tf.executing_eagerly():
        return None
    has_store = not _lacks_store()
    if has_store and _v1.get_variable_scope().custom_getter:  # It may rename.
        return None
    names = _get_default_variable_store()._vars if has_store else _eager_variables
    if path not in names and reuse and reuse is not _v1.AUTO_REUSE:
        raise ValueError(f"variable {path} does not exist; make it with a call without reuse")
    known = {} if has_store else _eager_variables.get(path, {})
    if (width, dtype) in known:
        return known[width, dtype]
    if known and reuse:
        *_, variable = known.values()
        raise ValueError(
            f"cannot reuse {path}: it has {variable.shape[0]} {variable.dtype.name} elements, "
            f"but the inputs need {width} of {dtype.name}"
        )
    return None


def _collect(value: Any, collections: Collections) -> None:
    for key in [collections] if isinstance(collections, str) else collections or []:
        if not any(member is value for member in _v1.get_collection(key)):
            _v1.add_to_collection(key, value)
