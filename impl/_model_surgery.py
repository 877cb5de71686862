"""Changes how the layers of a live Keras model compute, and leaves their identity alone."""

import functools
from typing import Any

import keras
import tensorflow as tf

_set_type = object.__dict__["__class__"].__set__
_Function: Any = type(tf.function(lambda: None))


def check_built(model: Any, kind: Any, action: str) -> None:
    if not isinstance(model, kind):
        raise TypeError(f"{action} takes a Keras 3 model, not {type(model).__name__}")
    if (backend := keras.backend.backend()) != "tensorflow":
        raise ValueError(
            f"{action} needs Keras on TensorFlow, not on {backend}; set KERAS_BACKEND=tensorflow"
        )
    if not model.built:
        raise ValueError(f"{model.name} is not built; call it on a batch before {action}")


def all_layers(model: Any) -> list[Any]:
    """The model and every layer inside it, once each, in the order of their definition."""
    found, pending = {}, [model]
    while pending:
        layer = pending.pop()
        if id(layer) not in found:
            found[id(layer)] = layer
            pending += reversed(layer._layers)
    return list(found.values())


def interpose(layer: Any, replacement: type) -> None:
    """Puts `replacement`, a subclass of a Keras layer, between that layer and the user's class.

    The object stays the same, so every reference to it and to its weights holds.
    """
    original: type = type(layer)
    _set_type(layer, _interposed(original, replacement))


def withdraw(layer: Any, original: type | None = None) -> None:
    """Undoes `interpose`, or gives the layer the class `original`."""
    _set_type(layer, original or layer.__class__)


@functools.cache
def _interposed(original: type, replacement: type) -> type:
    bases = (replacement,) if issubclass(replacement, original) else (original, replacement)
    # Keras writes `layer.__class__` into its files, which must load where normcheck is absent.
    namespace = {"__class__": property(lambda _: original), "__module__": replacement.__module__}
    if hasattr(original, "_unpickle_model"):  # pickle names the class that this is bound to.
        namespace["_unpickle_model"] = original._unpickle_model
    return type(original.__name__, bases, namespace)


def drop_traces(model: Any) -> None:
    """Makes `fit`, `predict`, `evaluate` and the layers' own tf.functions trace afresh."""
    for layer in all_layers(model):
        if isinstance(layer, keras.Model):
            layer.train_function = layer.test_function = layer.predict_function = None
        for owner in (layer, *type(layer).__mro__):
            for function in list(vars(owner).values()):
                # A function restored from a SavedModel has only its traces.
                if type(function) is _Function:
                    # A decorated method keeps one function for each instance.
                    bound = function if owner is layer else function.__get__(layer, owner)
                    bound._function_cache.clear()
