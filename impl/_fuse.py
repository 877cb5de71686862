"""Switches the norm layers of a built model to the fused ops, and back."""

import warnings
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from normcheck.impl import _library, _model_surgery
from normcheck.impl._layers import LayerNormalization, RMSNormalization

_OURS = {
    keras.layers.LayerNormalization: LayerNormalization,
    keras.layers.RMSNormalization: RMSNormalization,
}


def fuse(model: Any) -> list[Any]:
    """Switches the norm layers of `model`, at any depth, to ours in place, and returns them.

    Weights, optimizer state and saved files stay as they are. A warning names each layer that is
    left alone, and says if nothing was switched or if the native kernel will not run.
    """
    _model_surgery.check_built(model, keras.Layer, "fuse")
    switched, already, messages = [], 0, []
    for layer, stock, ours in _norm_layers(model):
        if isinstance(layer, ours):
            already += 1
        elif reason := _reason_to_leave(layer, stock):
            messages.append(f"fuse leaves {_describe(layer)} alone: {reason}")
        else:
            switched.append((layer, ours))

    if not switched:
        why = (
            f"{already} of its layers are fused already"
            if already
            else "it has no LayerNormalization or RMSNormalization layer that can be switched"
        )
        messages.append(f"fuse switched nothing in {model.name}: {why}")
    elif _library.native_ops(tf.zeros([1])) is None:
        messages.append(
            f"{model.name} will run the fallback in plain TensorFlow ops, not the native kernel; "
            "`normcheck doctor` says why"
        )
    elif getattr(model, "jit_compile", False):
        messages.append(
            f"{model.name} has jit_compile=True, so XLA will compile its norms and the native "
            "kernel will not run; compile it with jit_compile=False to use the kernel"
        )
    # Warnings come first: where they are errors, the model is left as it was.
    for message in messages:
        warnings.warn(message, stacklevel=2)

    for layer, ours in switched:
        _model_surgery.interpose(layer, ours)
    if switched:
        _model_surgery.drop_traces(model)
    return [layer for layer, _ in switched]


def unfuse(model: Any) -> list[Any]:
    """Switches our layers in `model` to Keras' own in place, and returns them."""
    _model_surgery.check_built(model, keras.Layer, "unfuse")
    switched = []
    for layer, stock, ours in _norm_layers(model):
        if not isinstance(layer, ours):
            continue
        if type(layer) is ours:
            switched.append((layer, stock))
        elif type(layer) is not layer.__class__:
            switched.append((layer, layer.__class__))
        else:
            message = f"unfuse leaves {_describe(layer)} alone: its class derives from ours"
            warnings.warn(message, stacklevel=2)
    for layer, original in switched:
        _model_surgery.withdraw(layer, original)
    if switched:
        _model_surgery.drop_traces(model)
    return [layer for layer, _ in switched]


def _norm_layers(model: Any) -> list[tuple[Any, Any, type]]:
    return [
        (layer, stock, ours)
        for layer in _model_surgery.all_layers(model)
        for stock, ours in _OURS.items()
        if isinstance(layer, stock)
    ]


def _reason_to_leave(layer: Any, stock: Any) -> str | None:
    for method in ("call", "__call__"):
        if method in vars(layer) or getattr(type(layer), method) is not getattr(stock, method):
            return f"it overrides {method}"
    if getattr(layer, "rms_scaling", False):
        return "rms_scaling=True is neither LayerNorm nor RMSNorm"
    for name in ("gamma", "beta", "scale"):
        shape = getattr(getattr(layer, name, None), "shape", None)
        if shape is not None and len(shape) != np.size(layer.axis):
            return f"its {name} has shape {list(shape)}, not one dimension for each axis"
    return None


def _describe(layer: Any) -> str:
    return f"{layer.path or layer.name} ({type(layer).__name__})"
