"""Takes the serving interface off an exported program."""

from typing import Any

import tensorflow as tf
from tensorflow.core.framework import variable_pb2

from normcheck.impl.graph import _info, _inlining, _program
from normcheck.impl.graph._body import Body, Node, control_inputs, data_inputs
from normcheck.impl.graph._modes import clone_program

_KEYS = tf.compat.v1.GraphKeys
_WITHOUT_EFFECT = ("NoOp", "ReadVariableOp", "ResourceGather", "Const")
_INIT_SIGNATURE = "__saved_model_init_op"
_INIT_COLLECTION = "saved_model_main_op"


def remove_feed_fetch_op(program: Any) -> dict[str, str]:
    """Strips the signatures, the Identity nodes around outputs and unused placeholders, in place.

    Returns the name of the tensor behind each output. The keys are those of the default (or only)
    signature, and "signature/key" for others. Without signatures, the outputs are the Identity
    nodes that nothing uses, and the keys are their names. The function calls that compute the
    outputs are inlined, so that they can be differentiated.
    """
    stripped = clone_program(program)
    outputs = _strip(stripped)
    program.CopyFrom(stripped)
    return outputs


def _strip(program: Any) -> dict[str, str]:
    graph, outputs = _program.graph_of(program), {}
    if _program.is_meta_graph(program):
        outputs = _signature_outputs(program)
        _keep_initialisers(program)
        program.ClearField("signature_def")
    pinned = _program.named_in_metadata(program)
    if not outputs:
        body = Body(graph, pinned | _ordering(graph))
        wrappers = [n for n in body.having(("Identity",)) if _is_wrapper(body, n)]
        outputs = {node.name: node.name for node in wrappers if not body.readers(node)}
    outputs = _inlining.inline_calls(graph, outputs, pinned)

    body = Body(graph, pinned | _ordering(graph))
    exported = {_program.node_name(reference) for reference in outputs.values()}
    behind: dict[str, str] = {}
    for name in sorted(exported):
        node = body.producer(name)
        while _is_wrapper(body, node) and (node.name in exported or not body.readers(node)):
            source = node.input[0]
            if not _bypass(body, node):
                break
            behind[node.name], node = source, body.producer(source)
    for key, reference in outputs.items():
        while (name := _program.node_name(reference)) in behind:
            reference = behind[name]
        outputs[key] = reference if ":" in reference else f"{reference}:0"

    needed = body.pinned | set(map(_program.node_name, outputs.values()))
    for node in body.having(_program.PLACEHOLDER_OPS):
        if node.name not in needed and not body.readers(node):
            body.drop(node)
    body.finish()
    return outputs


def _ordering(graph: Any) -> set[str]:
    """The nodes that others wait for, or are placed with."""
    mentions = (control_inputs(node) + _program.colocations(node) for node in graph.node)
    return {_program.node_name(reference) for references in mentions for reference in references}


def _is_wrapper(body: Body, node: Node) -> bool:
    is_bound = node.name in body.pinned or _program.colocations(node) or body.is_pivot(node)
    return node.op == "Identity" and not is_bound


def _bypass(body: Body, wrapper: Node) -> bool:
    """Drops the wrapper, unless that would lose a side effect that it waits for."""

    def inputs(node: Node) -> list[Node]:
        return [body.producer(reference) for reference in node.input]

    source = body.operands(wrapper)[0]
    awaited = body.walk(map(body.producer, control_inputs(wrapper)), inputs, ("NoOp",))
    if effects := [node for node in awaited if node.op not in _WITHOUT_EFFECT and node != source]:
        # The tensor behind can wait for them instead, if it is nobody else's and comes after.
        upstream = {node.name for node in body.walk(effects, inputs, lambda _: True)}
        if source.name in upstream or len(body.readers(source)) > 1 or not data_inputs(source):
            return False
        source.input.extend(sorted({f"^{node.name}" for node in effects} - set(source.input)))
    for reader in body.readers(wrapper):
        old = data_inputs(reader)
        body.set_inputs(
            reader, [wrapper.input[0] if body.producer(r) == wrapper else r for r in old]
        )
    body.drop(wrapper)
    return True


def _signature_outputs(program: Any) -> dict[str, str]:
    names = sorted(name for name in program.signature_def if not name.startswith("__saved_model"))
    outputs: dict[str, str] = {}
    for name in sorted(names, key=lambda name: name != "serving_default"):
        scope = "" if name == "serving_default" or len(names) == 1 else f"{name}/"
        for key, info in sorted(program.signature_def[name].outputs.items()):
            outputs |= _tensors(scope + key, info)
    return outputs


def _tensors(key: str, info: Any) -> dict[str, str]:
    if info.HasField("coo_sparse"):
        parts = ("indices", "values", "dense_shape")
        return {f"{key}/{part}": getattr(info.coo_sparse, f"{part}_tensor_name") for part in parts}
    if info.HasField("composite_tensor"):
        components = enumerate(info.composite_tensor.components)
        return {k: v for i, part in components for k, v in _tensors(f"{key}/{i}", part).items()}
    return {key: info.name}


def _keep_initialisers(program: Any) -> None:
    """Lists the init op and the variables of a TF2 export where a TF1 session looks for them."""
    if _INIT_SIGNATURE not in program.signature_def:
        return
    init = program.signature_def[_INIT_SIGNATURE].outputs[_INIT_SIGNATURE].name
    if _INIT_COLLECTION not in program.collection_def:
        program.collection_def[_INIT_COLLECTION].node_list.value.append(init)
    if _KEYS.GLOBAL_VARIABLES in program.collection_def:
        return
    body = Body(program.graph_def)
    for handle in body.having(("VarHandleOp",)):
        reads = [node for node in body.readers(handle) if node.op == "ReadVariableOp"]
        if not reads:
            continue
        trainable = bool(_info.is_trainable(handle, program))
        # The values come from the checkpoint, so the export's init op stands in as initialiser.
        entry = variable_pb2.VariableDef(
            variable_name=f"{handle.name}:0",
            initializer_name=init,
            snapshot_name=f"{reads[0].name}:0",
            is_resource=True,
            trainable=trainable,
        ).SerializeToString()
        for key in [_KEYS.GLOBAL_VARIABLES, *[_KEYS.TRAINABLE_VARIABLES] * trainable]:
            program.collection_def[key].bytes_list.value.append(entry)
