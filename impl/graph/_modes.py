"""Copies a program, and switches it between its training and inference forms."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from normcheck.impl.graph import _batch_norm, _dropout, _program
from normcheck.impl.graph._body import Body

_TRAINING_COLLECTIONS = (tf.compat.v1.GraphKeys.UPDATE_OPS, tf.compat.v1.GraphKeys.TRAIN_OP)
_CONTEXT_COLLECTIONS = (tf.compat.v1.GraphKeys.COND_CONTEXT, tf.compat.v1.GraphKeys.WHILE_CONTEXT)
_BACKWARD = re.compile(r"(^|/)(gradients|gradient_tape)(_\d+)?/")


def clone_program(program: Any, for_test: bool = False) -> Any:
    """A deep copy of the program; with `for_test`, in the form that `set_op_attr` gives it."""
    _program.graph_of(program)
    clone = _program.copy_of(program)
    if for_test:
        _switch(clone, is_test=True)
    return clone


def set_op_attr(program: Any, is_test: bool = False) -> None:
    """Puts the program in test mode or in training mode, in place.

    In test mode batch norm uses its moving statistics and dropout is the identity. The updates of
    those statistics go, and so does the backward pass, which no longer matches. A pattern that
    cannot be converted raises ValueError, with the program untouched.

    Training mode sets `is_training` on fused batch norms. It cannot bring back what has gone.
    """
    clone = clone_program(program)
    if _switch(clone, is_test):
        program.CopyFrom(clone)


def _switch(program: Any, is_test: bool) -> bool:
    graph = _program.graph_of(program)
    convert = _to_test if is_test else _to_training
    top = Body(
        graph, _program.named_in_metadata(program, _TRAINING_COLLECTIONS + _CONTEXT_COLLECTIONS)
    )
    changed = set()
    for function in _functions_in_use(program):
        body = Body(function)
        convert(body, stale_gradients=False)
        body.finish()
        if body.changed:
            changed.add(function.signature.name)
    convert(top, stale_gradients=bool(changed))
    dropped = top.finish()
    if dropped and _program.is_meta_graph(program):
        _forget(program, dropped)
    _rename_functions(program, changed)
    return top.changed or bool(changed)


def _to_test(body: Body, stale_gradients: bool) -> None:
    suspects = _batch_norm.convert(body)
    _dropout.convert(body)
    if body.changed or stale_gradients:
        _drop_backward_pass(body)
    body.prune()
    _batch_norm.check_none_left(body, suspects)
    _dropout.check_none_left(body)


def _to_training(body: Body, stale_gradients: bool) -> None:
    for node in body.nodes.values():
        is_fused = node.op.replace("Grad", "") in _batch_norm.FUSED
        if is_fused and "is_training" in node.attr and not node.attr["is_training"].b:
            node.attr["is_training"].b = body.changed = True


def _drop_backward_pass(body: Body) -> None:
    """It would still apply the old masks and differentiate the batch's statistics."""
    start = [node for name, node in body.nodes.items() if _BACKWARD.search(name)]
    for node in body.walk(start, body.readers, lambda _: True):
        if node.name in body.pinned:
            raise body.error(node, "it is an output that depends on gradients of the training form")
        body.drop(node)


def _forget(program: Any, dropped: set[str]) -> None:
    def is_gone(reference: str) -> bool:
        return _program.node_name(reference) in dropped

    def edit(message: Any) -> None:
        if message.DESCRIPTOR.name == "WhileContextDef":
            for names in (message.loop_enter_names, message.loop_exit_names):
                names[:] = [name for name in names if not is_gone(name)]
        if hasattr(message, "nested_contexts"):
            for index, nested in reversed(list(enumerate(message.nested_contexts))):
                if is_gone(nested.cond_ctxt.pivot_name or nested.while_ctxt.pivot_name):
                    del message.nested_contexts[index]
        if message.DESCRIPTOR.name == "ValuesDef":
            message.values[:] = [name for name in message.values if not is_gone(name)]
            for outer, inner in list(message.external_values.items()):
                if is_gone(outer) or is_gone(inner):
                    del message.external_values[outer]

    _program.edit_metadata(program, edit)
    for key in _CONTEXT_COLLECTIONS:
        contexts = _program.collection_entries(program, key)
        for index in reversed(range(len(contexts))):
            if is_gone(contexts[index].pivot_name):
                del program.collection_def[key].bytes_list.value[index]
    for key in set(_TRAINING_COLLECTIONS) & set(program.collection_def):
        names = program.collection_def[key].node_list.value
        kept = [name for name in names if not is_gone(name)]
        if names and not kept:
            del program.collection_def[key]
        elif len(kept) < len(names):
            names[:] = kept


def _function_attributes(attributes: Any) -> Iterator[Any]:
    for value in list(attributes.values()):
        for call in [value.func] if value.HasField("func") else value.list.func:
            yield call
            yield from _function_attributes(call.attr)


def _callees(nodes: Any) -> set[str]:
    calls = (call.name for node in nodes for call in _function_attributes(node.attr))
    return {*calls, *(node.op for node in nodes)}


def _functions_in_use(program: Any) -> list[Any]:
    graph = _program.graph_of(program)
    unseen = {function.signature.name: function for function in graph.library.function}
    used, pending = [], sorted(_callees(graph.node))
    if _program.is_meta_graph(program):
        pending += program.object_graph_def.concrete_functions
    while pending:
        if function := unseen.pop(pending.pop(), None):
            used.append(function)
            pending += sorted(_callees(function.node_def))
    return used


def _rename_functions(program: Any, changed: set[str]) -> None:
    """TensorFlow knows a function by its name alone, and would run the original in its place."""
    if not changed:
        return
    graph = _program.graph_of(program)
    functions = {function.signature.name: function for function in graph.library.function}
    callees = {name: _callees(function.node_def) for name, function in functions.items()}
    while callers := {n for n in functions.keys() - changed if callees[n] & changed}:
        changed = changed | callers
    digest = hashlib.sha256(graph.library.SerializeToString(deterministic=True)).hexdigest()[:8]
    names = {name: f"{name}_{digest}" for name in changed}

    for old, new in names.items():
        functions[old].signature.name = new
        for twin in ("forward_function_name", "backward_function_name"):
            if twin in functions[old].attr:
                del functions[old].attr[twin]
    for nodes in (graph.node, *(function.node_def for function in functions.values())):
        for node in nodes:
            node.op = names.get(node.op, node.op)
            for call in _function_attributes(node.attr):
                if call.name in names:
                    call.name = names[call.name]
                    # It names a gradient that was registered for the old body.
                    node.attr.pop("_gradient_op_type", None)
    if _program.is_meta_graph(program):
        _rename_saved_functions(program.object_graph_def, names)


def _rename_saved_functions(objects: Any, names: dict[str, str]) -> None:
    for old in names.keys() & set(objects.concrete_functions):
        objects.concrete_functions[names[old]].CopyFrom(objects.concrete_functions[old])
        del objects.concrete_functions[old]
    for saved in objects.nodes:
        if traces := saved.function.concrete_functions:
            traces[:] = [names.get(name, name) for name in traces]
        if (name := saved.bare_concrete_function.concrete_function_name) in names:
            saved.bare_concrete_function.concrete_function_name = names[name]
