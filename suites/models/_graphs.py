"""Builds programs and runs them, for the suites that edit graphs."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

v1 = tf.compat.v1


def program_of(build: Callable[[], Any], control_flow_v2: bool = True) -> Any:
    """The MetaGraphDef of what `build` adds to an empty graph."""
    was_v2 = v1.control_flow_v2_enabled()
    switch = {True: v1.enable_control_flow_v2, False: v1.disable_control_flow_v2}
    switch[control_flow_v2]()
    try:
        with tf.Graph().as_default():
            build()
            saver = v1.train.Saver(allow_empty=True)
            return v1.train.export_meta_graph(saver_def=saver.saver_def)
    finally:
        switch[was_v2]()


def exported_program(folder: Path) -> Any:
    saved = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    return saved.meta_graphs[0]


@contextlib.contextmanager
def session_of(program: Any, checkpoint: Any = None) -> Iterator[Any]:
    """A session of the program, with its variables restored or initialised."""
    with tf.Graph().as_default(), v1.Session() as session:
        if isinstance(program, v1.GraphDef):
            tf.import_graph_def(program, name="")
        else:
            saver = v1.train.import_meta_graph(program)
            if checkpoint:
                saver.restore(session, str(checkpoint))
            else:
                session.run(v1.global_variables_initializer())
        yield session


def nodes_of(program: Any) -> dict[str, Any]:
    return {node.name: node for node in getattr(program, "graph_def", program).node}
