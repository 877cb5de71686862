"""Renames nodes, with everything that refers to them or takes its identity from them."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from normcheck.impl._variables import get_variable_name
from normcheck.impl.graph import _program

Names = Any

_VALID_NAME = re.compile(r"[A-Za-z0-9.][\w./-]*(>[A-Za-z0-9.][\w./-]*)*", re.ASCII)
# TensorFlow's marker for a resource that is never shared.
_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"


def rename_var(program: Any, old_name: str, new_name: str) -> dict[str, str]:
    """Renames one node in place, and returns {old name: new name}."""
    (old,) = _existing(program, [old_name], "old_name")
    _check_text(new_name, "new_name")
    if isinstance(old_name, str) and ":" in old_name:
        new_name = new_name.removesuffix(old_name[old_name.index(":") :])
    return _rename(program, {old: new_name}, lambda _: new_name, lambda scope: scope)


def add_vars_prefix(
    program: Any, prefix: str, vars: Names = None, excludes: Names = None
) -> dict[str, str]:
    """Puts `prefix` before the nodes in `vars` (None: all) that are not in `excludes`, in place.

    Returns the map from old names to new.
    """
    _check_text(prefix, "prefix")
    return _rename_all(program, vars, excludes, lambda name: prefix + name)


def remove_vars_prefix(
    program: Any, prefix: str, vars: Names = None, excludes: Names = None
) -> dict[str, str]:
    """The inverse of `add_vars_prefix`. Nodes that do not start with `prefix` keep their names."""
    _check_text(prefix, "prefix")
    return _rename_all(program, vars, excludes, lambda name: name.removeprefix(prefix))


def _rename_all(
    program: Any, vars: Names, excludes: Names, change: Callable[[str], str]
) -> dict[str, str]:
    nodes = _program.graph_of(program).node
    chosen = [node.name for node in nodes] if vars is None else _existing(program, vars, "vars")
    excluded = set(_existing(program, () if excludes is None else excludes, "excludes"))
    return _rename(program, {n: change(n) for n in chosen if n not in excluded}, change, change)


def _rename(
    program: Any,
    wanted: dict[str, str],
    resource_name: Callable[[str], str],
    scope_name: Callable[[str], str],
) -> dict[str, str]:
    nodes = _program.graph_of(program).node
    names = {old: new for old, new in wanted.items() if old != new}
    for old, new in names.items():
        if not _VALID_NAME.fullmatch(new):
            raise ValueError(
                f"cannot rename {old} to {new!r}: a node's name starts with a letter, a digit or "
                "'.', and goes on with those, '_', '-' and '/'"
            )
    _check_distinct((node.name for node in nodes), names, "node")
    # Nodes that share a resource or a loop frame go on sharing it, even if only one is renamed.
    resources = _relabelled(nodes, names, "shared_name", resource_name)
    frames = _relabelled(nodes, names, "frame_name", scope_name)
    # A variable without a shared_name is known by the name of its node.
    unnamed = [n.name for n in nodes if n.op in _program.VARIABLE_OPS and not _label(n)]
    labels = {_label(node) for node in nodes} - {"", _ANONYMOUS}
    _check_distinct([*labels, *unnamed], {**{n: names.get(n, n) for n in unnamed}, **resources})
    _check_distinct((_label(node, "frame_name") for node in nodes), frames, "loop frame")

    def renamed(reference: str) -> str:
        name = _program.node_name(reference)
        return reference.replace(name, names.get(name, name), 1)

    def edit(message: Any) -> None:
        match message.DESCRIPTOR.name:
            case "WhileContextDef":
                message.context_name = frames.get(message.context_name, message.context_name)
            case "CondContextDef" if _program.node_name(message.pivot_name) in names:
                message.context_name = scope_name(message.context_name)
            case "VariableDef" if _program.node_name(message.variable_name) in names:
                if message.HasField("save_slice_info_def"):
                    whole = message.save_slice_info_def
                    whole.full_name = scope_name(whole.full_name)
            case "SavedVariable":
                message.name = names.get(message.name, message.name)
        _program.map_names(message, renamed)

    _program.edit_metadata(program, edit)
    for node in nodes:
        node.name = renamed(node.name)
        node.input[:] = [renamed(reference) for reference in node.input]
        for attribute, changes in (("shared_name", resources), ("frame_name", frames)):
            if (label := _label(node, attribute)) in changes:
                node.attr[attribute].s = changes[label].encode()
        if groups := _program.colocations(node):
            node.attr["_class"].list.s[:] = [
                _program.COLOCATION + renamed(group).encode() for group in groups
            ]
    return names


def _label(node: Any, attribute: str = "shared_name") -> str:
    return node.attr[attribute].s.decode() if attribute in node.attr else ""


def _relabelled(
    nodes: Any, names: dict[str, str], attribute: str, change: Callable[[str], str]
) -> dict[str, str]:
    labels = {_label(node, attribute) for node in nodes if node.name in names}
    return {label: change(label) or label for label in labels - {"", _ANONYMOUS}}


def _check_distinct(old: Iterable[str], changes: dict[str, str], kind: str = "resource") -> None:
    owners: dict[str, str] = {}
    for name in old:
        new = changes.get(name, name)
        if owners.setdefault(new, name) != name:
            raise ValueError(
                f"the {kind}s {owners[new]} and {name} would collide, both being named {new}"
            )


def _existing(program: Any, given: Names, argument: str) -> list[str]:
    """The names of the nodes that `given` lists as node names, tensor names or variables."""
    known = {node.name for node in _program.graph_of(program).node}
    is_one = isinstance(given, str) or not isinstance(given, Iterable) or hasattr(given, "dtype")
    names = []
    for item in [given] if is_one else given:
        name = _program.node_name(item) if isinstance(item, str) else get_variable_name(item)
        if name not in known:
            raise ValueError(f"{argument} names {name!r}, but the program has no such node")
        names.append(name)
    return names


def _check_text(value: Any, argument: str) -> None:
    if not isinstance(value, str):
        raise TypeError(f"{argument} must be a string, not {value!r}")
