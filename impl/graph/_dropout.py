"""Finds dropout in a graph by its arithmetic, and takes it out."""

import re

import numpy as np

from normcheck.impl.graph._body import Body, Node, data_inputs

_UNIFORM = frozenset({"RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2"})
_RESCALING = frozenset({"Add", "AddV2", "Sub", "Mul", "Cast", "Identity", "Reshape"})
_THRESHOLDS = frozenset({"GreaterEqual", "Greater", "Less", "LessEqual", "Floor", "Round"})
_SEEDING = frozenset({"StatelessRandomGetKeyCounter", "Cast", "FloorMod", "Mul", "Identity"})
_RANDOM_OP = re.compile(r"(Stateless|Stateful)?(Random(?!Get)|TruncatedNormal|Multinomial)")
_TRAINING_NOISE = re.compile(r"dropout|gaussian_noise", re.IGNORECASE)


def convert(body: Body) -> None:
    for node in body.having(("SelectV2", "Select", "Mul")):
        if found := _match(body, node):
            x, uniform = found
            _drop_seed_update(body, uniform)
            body.make_identity(node, x, node.attr["T"].type)


def check_none_left(body: Body) -> None:
    for node in body.nodes.values():
        if node.op.startswith("CudnnRNN") and "dropout" in node.attr and node.attr["dropout"].f:
            raise body.error(node, "its dropout is built into the op")
        if not _RANDOM_OP.match(node.op) or "Initializer/" in node.name:
            continue
        if node.op in _UNIFORM:
            for reader in body.walk(body.readers(node), body.readers, _RESCALING):
                if reader.op in _THRESHOLDS:
                    reason = f"it makes a random mask of {node.name}, but not as tf.nn.dropout does"
                    raise body.error(reader, reason)
        if _TRAINING_NOISE.search(node.name) or "Binomial" in node.op:
            raise body.error(node, "it is a kind of dropout or noise other than tf.nn.dropout")


def _match(body: Body, node: Node) -> tuple[str, Node] | None:
    """The input and the random op of where(uniform >= rate, x / (1 - rate), 0)."""
    if node.op == "Mul":  # Older TensorFlow multiplies by the mask.
        scaled, mask = body.operands(node)
        mask = body.behind(mask, ("Cast",))
    else:
        mask, scaled, zero = body.operands(node)
        if not _equals(body, zero, 0):
            return None
    if mask.op != "GreaterEqual" or scaled.op not in ("Mul", "RealDiv"):
        return None
    noise, rate = body.operands(mask)
    uniform = _unit_uniform(body, noise)
    if uniform is None or not _undoes_rate(body, scaled, rate):
        return None
    return data_inputs(scaled)[0], uniform


def _unit_uniform(body: Body, node: Node) -> Node | None:
    """The random op behind `node`, which may be written as uniform * (1 - 0) + 0."""
    if node.op in ("Add", "AddV2"):
        product, low = body.operands(node)
        if product.op != "Mul" or not _equals(body, low, 0):
            return None
        node, width = body.operands(product)
        ends = body.operands(width)
        if width.op != "Sub" or not (_equals(body, ends[0], 1) and _equals(body, ends[1], 0)):
            return None
    return node if node.op in _UNIFORM else None


def _undoes_rate(body: Body, scaled: Node, rate: Node) -> bool:
    """Whether the scaling keeps the expected value; if not, the identity is not its test form."""
    factor = body.operands(scaled)[1]
    if scaled.op == "RealDiv" and factor.op == "Sub":
        one, subtracted = body.operands(factor)
        return _equals(body, one, 1) and subtracted.name == rate.name
    value, dropped = body.constant(factor), body.constant(rate)
    if value is None or dropped is None or value.size != 1 or dropped.size != 1:
        return False
    number = float(value.item())
    kept = number if scaled.op == "RealDiv" else 1 / number if number else np.inf
    # Both constants are rounded to the dtype of x, which may have only 8 bits of precision.
    return abs(kept + float(dropped.item()) - 1) <= (2**-7 if value.itemsize == 2 else 2**-20)


def _equals(body: Body, node: Node, number: int) -> bool:
    value = body.constant(node)
    return value is not None and value.size == 1 and value.item() == number


def _drop_seed_update(body: Body, uniform: Node) -> None:
    """Keras advances a seed variable at each call. Inference must leave that alone."""
    for read in body.walk(body.operands(uniform)[1:], body.operands, _SEEDING):
        if read.op != "ReadVariableOp":
            continue
        handle = body.operands(read)[0]
        for writer in body.readers(handle):
            if writer.op == "AssignVariableOp" and _is_increment(body, writer, handle):
                body.drop(writer)


def _is_increment(body: Body, writer: Node, handle: Node) -> bool:
    value = body.operands(writer)[1]
    if value.op not in ("Add", "AddV2"):
        return False
    old, step = body.operands(value)
    reads_itself = old.op == "ReadVariableOp" and body.operands(old)[0].name == handle.name
    return reads_itself and body.constant(step) is not None
