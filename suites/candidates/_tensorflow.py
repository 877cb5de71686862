"""TensorFlow with our ops, for candidates that need nothing else.

Importing both also imports Keras and JAX where they are installed, which nearly doubles the time.
A gate starts at least six processes, and loses that time from its budget.
"""

import sys

__all__ = ["assume_xla", "require_native_ops", "tf"]

# Each is an optional import. Keras itself stays visible, or `tensorflow.keras` would be lost.
_OPTIONAL = ("keras.src.optimizers", "jax", "normcheck.impl._layers")

_hidden = [name for name in _OPTIONAL if name not in sys.modules]
sys.modules.update(dict.fromkeys(_hidden))  # type: ignore[arg-type]  # None fails an import.
try:
    import tensorflow as tf

    from normcheck.impl._library import assume_xla, loaded_ops, require_native_ops

    loaded_ops()
finally:
    for _name in _hidden:
        del sys.modules[_name]
