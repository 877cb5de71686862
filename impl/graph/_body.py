"""The nodes of a graph or of one function, with the walks and edits that both need."""

import collections
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from normcheck.impl.graph._program import colocations, node_name

Node = Any

# What an argument of a function resolves to: it has no node.
_ARGUMENT = "_Arg"
# Ops that may go once nothing reads them: they have no effect, and nobody feeds them.
_DISPOSABLE = frozenset(
    """Add AddV2 BroadcastTo Cast Const ExpandDims Fill FloorMod GreaterEqual Identity Maximum Mean
    Mul Pack RandomUniform ReadVariableOp RealDiv Reshape SelectV2 Shape Size Square
    SquaredDifference Squeeze StatelessRandomGetAlg StatelessRandomGetKeyCounter
    StatelessRandomUniform StatelessRandomUniformV2 StopGradient StridedSlice Sub Sum""".split()  # noqa: SIM905
)


def data_inputs(node: Node) -> list[str]:
    return [reference for reference in node.input if not reference.startswith("^")]


def control_inputs(node: Node) -> list[str]:
    return [reference for reference in node.input if reference.startswith("^")]


class Body:
    """Edits go to the nodes at once; `finish` deletes what they have cut off.

    Args:
        container: A `GraphDef` or a `FunctionDef`.
        pinned: The nodes of a graph that something outside it refers to.
    """

    def __init__(self, container: Any, pinned: Collection[str] = ()) -> None:
        self._function = container if hasattr(container, "node_def") else None
        self._stored = container.node_def if self._function else container.node
        self.nodes: dict[str, Node] = {node.name: node for node in self._stored}
        self.results: list[str] = list(container.ret.values()) if self._function else []
        self.pinned = {*pinned, *map(node_name, self.results)}
        self.changed = False
        self._dropped: dict[str, Node] = {}
        self._loosened: list[str] = []
        self._readers: dict[str, set[str]] = collections.defaultdict(set)
        for node in self._stored:
            self._link(node)

    def having(self, ops: Collection[str]) -> list[Node]:
        return [node for node in self.nodes.values() if node.op in ops]

    def producer(self, reference: str) -> Node:
        name = node_name(reference)
        return self.nodes.get(name) or tf.compat.v1.NodeDef(name=name, op=_ARGUMENT)

    def operands(self, node: Node) -> list[Node]:
        return [self.producer(reference) for reference in data_inputs(node)]

    def readers(self, node: Node) -> list[Node]:
        return [self.nodes[name] for name in sorted(self._readers[node.name])]

    def behind(self, node: Node, ops: Collection[str]) -> Node:
        """The first node up the chain of first inputs that is not one of `ops`."""
        while node.op in ops:
            node = self.producer(node.input[0])
        return node

    def is_pivot(self, node: Node) -> bool:
        """Whether the node marks a branch of TF1 control flow, whose constants wait for it."""
        return node.op == "Identity" and self.operands(node)[0].op in ("Switch", "RefSwitch")

    def constant(self, node: Node) -> Any:
        """The value of a constant, or None."""
        node = self.behind(node, ("Identity", "Cast"))
        if node.op != "Const":
            return None
        return np.asarray(tf.make_ndarray(node.attr["value"].tensor))

    def walk(
        self, start: Iterable[Node], step: Callable[[Node], list[Node]], through: Any
    ) -> list[Node]:
        """The nodes reached from `start`, going on only from those that `through` admits.

        `through` is a collection of ops, or a predicate.
        """
        admits = through if callable(through) else lambda node: node.op in through
        found, pending = {}, list(start)
        while pending:
            node = pending.pop()
            if node.name not in found:
                found[node.name] = node
                pending += step(node) if admits(node) else []
        return list(found.values())

    def error(self, node: Node, reason: str) -> ValueError:
        where = f" in function {self._function.signature.name}" if self._function else ""
        return ValueError(f"cannot put {node.name} ({node.op}){where} in test mode: {reason}")

    def add(self, name: str, op: str, output: str, reference: str, **dtypes: int) -> str:
        """Adds a node with one input, and returns the reference to its output."""
        while name in self.nodes or name in self._dropped:
            name += "_1"
        node = self.nodes[name] = self._stored.add(name=name, op=op, input=[reference])
        for attribute, dtype in dtypes.items():
            node.attr[attribute].type = dtype
        self._link(node)
        return f"{name}:{output}:0" if self._function else name

    def set_inputs(self, node: Node, references: list[str]) -> None:
        self._unlink(node)
        node.input[:] = references + control_inputs(node)
        self._link(node)

    def make_identity(self, node: Node, reference: str, dtype: int) -> None:
        """The node keeps its name, which callers fetch it by, and passes `reference` on."""
        self.set_inputs(node, [reference])
        node.op = "Identity"
        for attribute in [a for a in node.attr if not a.startswith("_")]:
            del node.attr[attribute]
        node.attr["T"].type = dtype
        node.ClearField("experimental_type")
        if self._function:
            # Inside a function, a reference spells out the op's name for its output.
            def respelt(old: str) -> str:
                return f"{node.name}:output:0" if old.startswith(f"{node.name}:") else old

            for reader in self.readers(node):
                reader.input[:] = [respelt(old) for old in reader.input]
            self._function.ret.update({k: respelt(v) for k, v in self._function.ret.items()})

    def drop(self, node: Node) -> None:
        if node.name in self.nodes:
            self._unlink(node)
            self._dropped[node.name] = self.nodes.pop(node.name)

    def loosen(self, node: Node) -> None:
        """Lets `prune` drop the node if nothing reads it."""
        self._loosened.append(node.name)

    def prune(self) -> None:
        """Drops the nodes that the edits so far have left without a reader."""
        while self._loosened:
            node = self.producer(self._loosened.pop())
            unread = not self._readers[node.name] and node.name not in self.pinned
            if unread and node.op in _DISPOSABLE and not self.is_pivot(node):
                self.drop(node)

    def finish(self) -> set[str]:
        """Deletes the dropped nodes and every mention of them, and returns their names."""
        for node in self.nodes.values():
            if any(node_name(reference) in self._dropped for reference in node.input):
                node.input[:] = data_inputs(node) + self._surviving_controls(node)
            if self._dropped.keys() & colocations(node):
                del node.attr["_class"]
        if self._function:
            for key, name in list(self._function.control_ret.items()):
                if name in self._dropped:
                    del self._function.control_ret[key]
                    self._function.signature.control_output.remove(key)
        for index in reversed(range(len(self._stored))):
            if self._stored[index].name in self._dropped:
                del self._stored[index]
        return set(self._dropped)

    def _surviving_controls(self, node: Node) -> list[str]:
        """What had to run before a dropped node still has to run before those that awaited it."""

        def awaited(node: Node) -> list[Node]:
            names = map(node_name, control_inputs(node))
            return [self._dropped.get(name) or self.producer(name) for name in names]

        reached = self.walk(awaited(node), awaited, lambda n: n.name in self._dropped)
        return sorted(f"^{n.name}" for n in reached if n.name not in self._dropped)

    def _link(self, node: Node) -> None:
        for reference in data_inputs(node):
            self._readers[node_name(reference)].add(node.name)

    def _unlink(self, node: Node) -> None:
        self.changed = True
        for reference in data_inputs(node):
            self._readers[node_name(reference)].discard(node.name)
            self._loosened.append(reference)
