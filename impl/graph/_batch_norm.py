"""Finds batch norm in a graph, fused or spelt out, and makes it use its moving statistics."""

import collections
from dataclasses import dataclass

from normcheck.impl.graph._body import Body, Node, control_inputs, data_inputs
from normcheck.impl.graph._program import PLACEHOLDER_OPS, VARIABLE_OPS, node_name

FUSED = frozenset({"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"})

_WRITES = frozenset(
    f"Assign{how}{kind}" for how in ("", "Add", "Sub") for kind in ("", "VariableOp")
)
_ARITHMETIC = frozenset({"Add", "AddV2", "Sub", "Mul", "RealDiv", "Cast", "Identity"})
_RESHAPING = frozenset({"Squeeze", "Reshape", "ExpandDims", "Identity", "Cast", "StopGradient"})
_MOMENTS = (
    _ARITHMETIC
    | _RESHAPING
    | {"Maximum", "Square", "SquaredDifference", "SelectV2", "DivNoNan", "IdentityN"}
    | {"Merge", "Switch"}
)
# For the mean and variance inputs of a fused node: the matching output, in a graph and a function.
_STATISTIC_OUTPUTS = {3: ("1", "batch_mean"), 4: ("2", "batch_variance")}


@dataclass(frozen=True)
class _Update:
    """A write that blends one computed tensor, `source`, into a variable."""

    node: Node
    source: str

    @property
    def variable(self) -> str:
        return self.node.input[0]


def convert(body: Body) -> list[Node]:
    """Returns the nodes whose batch statistics nothing may read once the body is pruned."""
    by_source = collections.defaultdict(list)
    for update in _updates(body):
        by_source[node_name(update.source)].append(update)
    # An export strips attributes that have their default value, which here is true.
    fused = [
        n for n in body.having(FUSED) if "is_training" not in n.attr or n.attr["is_training"].b
    ]
    for node in fused:
        _convert_fused(body, node, by_source.pop(node.name, []))

    statistics: dict[str, Node] = {}
    averaged = [body.producer(name) for name in by_source]
    for variance in averaged:
        if _is_variance(body, variance) and _reaches(body, variance, ("Rsqrt", "Sqrt")):
            mean = _mean_of(body, variance, averaged)
            statistics |= {mean.name: mean, variance.name: variance}
    reductions = [body.behind(node, _RESHAPING) for node in statistics.values()]
    for name, node in statistics.items():
        dtype = node.attr["T"].type
        body.make_identity(node, _take_over(body, node, by_source[name], dtype), dtype)
    return fused + [node for node in reductions if node.name not in statistics]


def check_none_left(body: Body, suspects: list[Node]) -> None:
    for node in suspects:
        used = [reference for reader in body.readers(node) for reference in data_inputs(reader)]
        if node.op in FUSED:
            used = [reference for reference in used + body.results if _statistic(node, reference)]
        if used and node.name in body.nodes:
            raise body.error(
                node,
                "its batch statistics go elsewhere than into a moving average beside it, "
                "for instance out of a conditional; trace the model with training=False",
            )
    for root in body.having(("Rsqrt", "Sqrt")):
        divides = root.op == "Rsqrt" or any("Div" in n.op for n in body.readers(root))
        variance = body.operands(root)[0]
        if divides and _is_variance(body, variance) and not _is_of_a_weight(body, variance):
            raise body.error(
                root, "it normalises by the variance of the batch, and no moving average matches"
            )
    for update in _updates(body):
        source = body.producer(update.source)
        # The second test holds also where a function call hides how the variance is computed.
        if _is_variance(body, source) or _reaches(body, source, ("Rsqrt",)):
            raise body.error(
                update.node, "it averages the variance of the batch, and no batch norm matches"
            )


def _convert_fused(body: Body, node: Node, updates: list[_Update]) -> None:
    inputs = data_inputs(node)
    averages = {i: [u for u in updates if _statistic(node, u.source) == i] for i in (3, 4)}
    given = {i: not _is_empty(body, inputs[i]) for i in (3, 4)}
    known = [given[i] or bool(averages[i]) for i in (3, 4)]
    if not any(known):
        return  # This is how tf_keras computes LayerNorm.
    if not all(known):
        raise body.error(node, "it has a moving mean or a moving variance, but not both")
    dtype = node.attr["U" if "U" in node.attr else "T"].type
    for i in (3, 4):
        if not given[i]:
            inputs[i] = _take_over(body, node, averages[i], dtype)
        else:
            for update in averages[i]:
                _drop(body, update)
    body.set_inputs(node, inputs)
    node.attr["is_training"].b = False


def _is_empty(body: Body, reference: str) -> bool:
    value = body.constant(body.producer(reference))
    return value is not None and value.size == 0


def _statistic(node: Node, reference: str) -> int | None:
    """For the mean or variance output of a fused node, the index of the matching input."""
    name, _, output = reference.partition(":")
    spelling = output.partition(":")[0]
    matches = (i for i, spellings in _STATISTIC_OUTPUTS.items() if spelling in spellings)
    return next(matches, None) if name == node.name else None


def _updates(body: Body) -> list[_Update]:
    updates = []
    for node in body.having(_WRITES):
        variable, value = body.operands(node)
        terms = [n for n in body.walk([value], body.operands, _ARITHMETIC) if n.op in _ARITHMETIC]
        references = {data_inputs(node)[1], *(r for term in terms for r in data_inputs(term))}
        sources = {r for r in references if _is_computed(body, body.producer(r), variable)}
        if len(sources) == 1:
            updates.append(_Update(node, sources.pop()))
    return updates


def _is_computed(body: Body, node: Node, variable: Node) -> bool:
    """False for what else a moving average is made of: the old value and the momentum."""
    if node.op in _ARITHMETIC | PLACEHOLDER_OPS | {"Const", "Size"}:
        return False
    return body.behind(node, ("ReadVariableOp",)).name != variable.name


def _take_over(body: Body, statistic: Node, updates: list[_Update], dtype: int) -> str:
    """Drops the updates of a statistic, and returns a read of their variable in `dtype`."""
    if len({update.variable for update in updates}) > 1:
        raise body.error(statistic, "it is averaged into several variables, as in renorm")
    write, reference = updates[0].node, updates[0].variable
    if _is_debiased(body, body.producer(reference)):
        raise body.error(write, "its average is corrected for bias in a second variable")
    for update in updates:
        _drop(body, update)
    name = f"{statistic.name}/moving"
    stored = write.attr["dtype" if write.op.endswith("VariableOp") else "T"].type
    if write.op.endswith("VariableOp"):
        reference = body.add(name, "ReadVariableOp", "value", reference, dtype=stored)
    if stored != dtype:
        reference = body.add(name, "Cast", "y", reference, SrcT=stored, DstT=dtype)
    return reference


def _is_debiased(body: Body, variable: Node) -> bool:
    reads = ("ReadVariableOp", "Identity", "AssignSub")
    values = body.walk(body.readers(variable), body.readers, reads)
    quotients = [node for node in values if node.op == "RealDiv"]
    return any(n.op in _WRITES for n in body.walk(quotients, body.readers, _ARITHMETIC))


def _drop(body: Body, update: _Update) -> None:
    write = update.node
    if body.readers(write):  # A write to a reference variable also gives its value.
        body.make_identity(write, update.variable, write.attr["T"].type)
        return
    body.drop(write)
    for read in body.readers(body.producer(update.variable)):
        if f"^{write.name}" in control_inputs(read):
            body.loosen(read)


def _batch_moments(body: Body, node: Node) -> list[Node]:
    """The nodes that compute `node` as a statistic over axis 0; none if it is not one."""

    def through(node: Node) -> bool:
        return node.op in _MOMENTS or _reduces_batch(body, node)

    def sources(node: Node) -> list[Node]:
        operands = body.operands(node)
        if _reduces_batch(body, node):
            # Only a centred square leads on to more of the statistic; anything else is the data.
            return operands[:1] if _centre(body, operands[0]) else []
        return _centre(body, node) or (operands[:1] if node.op in _RESHAPING else operands)

    nodes = body.walk([node], sources, through)
    return nodes if any(_reduces_batch(body, n) for n in nodes) else []


def _centre(body: Body, node: Node) -> list[Node]:
    """[c] if the node is (x - c)^2, perhaps masked; else []."""
    if node.op == "Square":
        node = body.operands(node)[0]
        node = body.operands(node)[1] if node.op == "SelectV2" else node
        return body.operands(node)[1:] if node.op == "Sub" else []
    return body.operands(node)[1:] if node.op == "SquaredDifference" else []


def _reduces_batch(body: Body, node: Node) -> bool:
    axes = body.constant(body.operands(node)[1]) if node.op in ("Mean", "Sum") else None
    return axes is not None and 0 in axes


def _is_variance(body: Body, node: Node) -> bool:
    """A mean square alone, as in a loss or a norm, is not centred by a second reduction."""
    moments = _batch_moments(body, node)
    reductions = sum(_reduces_batch(body, term) for term in moments)
    return reductions >= 2 and any("Square" in term.op for term in moments)


def _mean_of(body: Body, variance: Node, averaged: list[Node]) -> Node:
    """The other averaged statistic that the variance is computed from."""
    terms = {node.name for node in _batch_moments(body, variance)}
    inside = [node for node in averaged if body.behind(node, _RESHAPING).name in terms]
    means = [node for node in inside if node.name != variance.name and _batch_moments(body, node)]
    if len(means) != 1:
        raise body.error(variance, "it has a moving variance, but no moving mean that matches")
    return means[0]


def _reaches(body: Body, variance: Node, roots: tuple[str, ...]) -> bool:
    reached = body.walk(body.readers(variance), body.readers, _RESHAPING | {"Add", "AddV2"})
    return any(node.op in roots for node in reached)


def _is_of_a_weight(body: Body, variance: Node) -> bool:
    """Weight standardisation also takes moments over axis 0, and is the same in both modes."""
    moments = _batch_moments(body, variance)
    inputs = [body.operands(node)[0] for node in moments if node.op in ("Mean", "Sum")]
    weights = VARIABLE_OPS | {"ReadVariableOp", "Const"}
    return any(body.behind(node, _RESHAPING).op in weights for node in inputs)
