"""Writes a model that uses the fused ops as a SavedModel that needs only TensorFlow."""

import os
from typing import Any

import keras
from keras.src.export.export_utils import get_input_signature

from normcheck.impl import _library, _model_surgery


def export(model: Any, path: str | os.PathLike[str], *, input_signature: Any = None) -> None:
    """Like `model.export(path)`, with stock ops in place of the fused norms. The model stays fused.

    Raises ValueError, and writes nothing, if an op of normcheck's would remain.
    """
    _model_surgery.check_built(model, keras.Model, "export")
    path = os.fspath(path)
    signature = get_input_signature(model) if input_signature is None else input_signature
    archive = keras.export.ExportArchive()
    _model_surgery.drop_traces(model)
    token = _library.stock_ops_only.set(True)
    try:
        endpoint = archive.track_and_add_endpoint("serve", model, signature)
        _check_stock(endpoint.get_concrete_function().graph.as_graph_def())
        archive.write_out(path, verbose=False)
    finally:
        _library.stock_ops_only.reset(token)
        _model_surgery.drop_traces(model)


def _check_stock(graph_def: Any) -> None:
    for nodes in (graph_def.node, *(function.node_def for function in graph_def.library.function)):
        for node in nodes:
            if node.op.startswith("Normcheck"):
                raise ValueError(
                    f"cannot export with stock ops only: {node.name} is a {node.op}. It comes "
                    "from a tf.function outside the model that was traced before; "
                    "write that part in plain TensorFlow, or use model.export"
                )
