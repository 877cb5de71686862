"""Every place outside the nodes where a program refers to a node by its name."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import meta_graph_pb2
from tensorflow.python.framework import ops

VARIABLE_OPS = frozenset({"VarHandleOp", "VariableV2", "Variable"})
PLACEHOLDER_OPS = frozenset({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"})
COLOCATION = b"loc:@"

# The fields that hold the name of a node or of a tensor, by message type.
_NAME_FIELDS = {
    "VariableDef": ("variable_name", "initial_value_name", "initializer_name", "snapshot_name"),
    "SaverDef": ("filename_tensor_name", "save_tensor_name", "restore_op_name"),
    "QueueRunnerDef": ("queue_name", "enqueue_op_name", "close_op_name", "cancel_op_name"),
    "CondContextDef": ("pred_name", "pivot_name"),
    "WhileContextDef": (
        "pivot_name",
        "pivot_for_pred_name",
        "pivot_for_body_name",
        "loop_exit_names",
        "loop_enter_names",
        "maximum_iterations_name",
    ),
    "ValuesDef": ("values", "external_values"),
    "NodeList": ("value",),
    "TensorInfo": ("name",),
    "CooSparse": ("values_tensor_name", "indices_tensor_name", "dense_shape_tensor_name"),
    "SavedConstant": ("operation",),
}


def graph_of(program: Any) -> Any:
    if is_meta_graph(program):
        return program.graph_def
    if isinstance(program, tf.compat.v1.GraphDef):
        return program
    raise TypeError(
        f"program must be a GraphDef or a MetaGraphDef, not {type(program).__name__}; "
        "graph.as_graph_def() and tf.compat.v1.train.export_meta_graph() make one"
    )


def is_meta_graph(program: Any) -> bool:
    return isinstance(program, tf.compat.v1.MetaGraphDef)


def copy_of(message: Any) -> Any:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def node_name(reference: str) -> str:
    """The node in "node", "node:1" and "^node"."""
    return reference.removeprefix("^").partition(":")[0]


def colocations(node: Any) -> list[str]:
    entries = node.attr["_class"].list.s if "_class" in node.attr else ()
    return [e.removeprefix(COLOCATION).decode() for e in entries if e.startswith(COLOCATION)]


def collection_entries(program: Any, key: str) -> list[Any]:
    """The messages that are packed in a collection, if its kind is known."""
    if key not in program.collection_def:
        return []
    collection = program.collection_def[key]
    if collection.WhichOneof("kind") == "any_list":
        asset = meta_graph_pb2.AssetFileDef
        packed = collection.any_list.value
        return [asset.FromString(entry.value) for entry in packed if entry.Is(asset.DESCRIPTOR)]
    kind = ops.get_collection_proto_type(key)
    return [kind.FromString(entry) for entry in collection.bytes_list.value] if kind else []


def edit_metadata(program: Any, edit: Callable[[Any], None]) -> None:
    """Calls `edit` on each message of the metadata, nested and packed ones too."""
    if not is_meta_graph(program):
        return
    # A collection that cannot be parsed must fail before anything has changed.
    unpacked = {key: collection_entries(program, key) for key in program.collection_def}
    for root in _roots(program, unpacked):
        for message in _messages(root):
            edit(message)
    for key, entries in unpacked.items():
        collection = program.collection_def[key]
        for index, entry in enumerate(entries):
            serialized = entry.SerializeToString(deterministic=True)
            if collection.WhichOneof("kind") == "any_list":
                assets = [a for a in collection.any_list.value if a.Is(entry.DESCRIPTOR)]
                assets[index].value = serialized
            elif entry != entry.FromString(collection.bytes_list.value[index]):
                collection.bytes_list.value[index] = serialized


def map_names(message: Any, change: Callable[[str], str]) -> None:
    """Applies `change` to the names that the message itself holds."""
    for field in _NAME_FIELDS.get(message.DESCRIPTOR.name, ()):
        value = getattr(message, field)
        if not value:
            continue
        if isinstance(value, str):
            setattr(message, field, change(value))
        elif hasattr(value, "items"):
            changed = {change(key): change(name) for key, name in value.items()}
            value.clear()
            value.update(changed)
        else:
            value[:] = [change(name) for name in value]


def named_in_metadata(program: Any, ignored_collections: Collection[str] = ()) -> set[str]:
    """The nodes that the saver, signatures, assets and collections need."""
    names: set[str] = set()
    if not is_meta_graph(program):
        return names

    def note(reference: str) -> str:
        names.add(node_name(reference))
        return reference

    keys = set(program.collection_def) - set(ignored_collections)
    for root in _roots(program, {key: collection_entries(program, key) for key in keys}):
        for message in _messages(root):
            map_names(message, note)
    return names


def _roots(program: Any, unpacked: dict[str, list[Any]]) -> Iterator[Any]:
    yield program.saver_def
    yield from program.signature_def.values()
    yield from program.asset_file_def
    yield from program.object_graph_def.nodes
    for key, entries in unpacked.items():
        yield program.collection_def[key].node_list
        yield from entries


def _messages(message: Any) -> Iterator[Any]:
    yield message
    for field, value in message.ListFields():
        if field.message_type is None:
            continue
        children: Any = [value] if hasattr(value, "ListFields") else value
        for child in children.values() if field.message_type.GetOptions().map_entry else children:
            if hasattr(child, "ListFields"):
                yield from _messages(child)
