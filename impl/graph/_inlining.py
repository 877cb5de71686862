"""Opens up the function calls in which a TF2 export keeps its model.

TensorFlow differentiates an imported call in C++, which has no gradient for most ops.
"""

from typing import Any

from tensorflow.python.framework import op_def_registry

from normcheck.impl import _library
from normcheck.impl.graph import _program
from normcheck.impl.graph._body import Body, Node, control_inputs, data_inputs

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")


def inline_calls(graph: Any, outputs: dict[str, str], pinned: set[str]) -> dict[str, str]:
    """Inlines the calls that `outputs` depend on, and returns the outputs' new references."""
    functions = {function.signature.name: function for function in graph.library.function}
    while True:
        body = Body(graph)
        needed = body.walk(map(body.producer, outputs.values()), body.operands, lambda _: True)
        moved: dict[str, str] = {}
        calls = [node for node in needed if node.op in _CALLS and node.name not in pinned]
        calls = [call for call in calls if _can_inline(functions.get(call.attr["f"].func.name))]
        if not calls:
            return outputs
        for call in calls:
            moved |= _inline(graph, call, functions[call.attr["f"].func.name])
        for node in graph.node:
            node.input[:] = [moved.get(reference, reference) for reference in node.input]
        outputs = {key: moved.get(reference, reference) for key, reference in outputs.items()}


def _can_inline(function: Any) -> bool:
    if function is None:
        return False
    if "_XlaMustCompile" in function.attr and function.attr["_XlaMustCompile"].b:
        return False
    if any(node.op.startswith("Normcheck") for node in function.node_def):
        _library.load()
    return all(op_def_registry.get(node.op) for node in function.node_def)


def _inline(graph: Any, call: Node, function: Any) -> dict[str, str]:
    """Adds the function's nodes, and returns where each output of the call has moved to."""
    scope = call.name
    while any(node.name.startswith(f"{scope}/") for node in graph.node):
        scope += "_body"
    names = (argument.name for argument in function.signature.input_arg)
    arguments = dict(zip(names, data_inputs(call), strict=True))
    nodes = {node.name: node for node in function.node_def}

    def outside(reference: str) -> str:
        name = _program.node_name(reference)
        if reference.startswith("^"):
            return (
                f"^{scope}/{name}" if name in nodes else f"^{_program.node_name(arguments[name])}"
            )
        if name in arguments:
            return arguments[name]
        _, output, position = reference.split(":")
        index = _first_index(nodes[name], output) + int(position)
        return f"{scope}/{name}:{index}" if index else f"{scope}/{name}"

    for node in function.node_def:
        copy = graph.node.add()
        copy.CopyFrom(node)
        copy.name, copy.device = f"{scope}/{node.name}", node.device or call.device
        copy.input[:] = [*map(outside, node.input), *control_inputs(call)]
        if groups := _program.colocations(node):
            inner = (f"{scope}/{group}".encode() for group in groups if group in nodes)
            copy.attr["_class"].list.s[:] = [_program.COLOCATION + group for group in inner]

    moved = {}
    for index, output in enumerate(function.signature.output_arg):
        name = f"{scope}/output_{index}"
        while name.removeprefix(f"{scope}/") in nodes:
            name += "_"
        result = [outside(function.ret[output.name]), f"^{call.name}"]
        graph.node.add(name=name, op="Identity", input=result).attr["T"].type = output.type
        moved[f"{call.name}:{index}"] = name
    moved[call.name] = moved[f"{call.name}:0"]

    # What is left of the call stands for its side effects.
    effects = [f"^{scope}/{name}" for name in sorted(function.control_ret.values())]
    call.op, call.input[:] = "NoOp", effects + control_inputs(call)
    call.ClearField("attr")
    call.ClearField("experimental_type")
    return moved


def _first_index(node: Node, output: str) -> int:
    """A function counts within each named output of an op, and a graph across all of them."""
    index = 0
    for argument in op_def_registry.get(node.op).output_arg:
        if argument.name == output:
            break
        if argument.number_attr:
            index += node.attr[argument.number_attr].i
        else:
            listed = argument.type_list_attr
            index += len(node.attr[listed].list.type) if listed else 1
    return index
