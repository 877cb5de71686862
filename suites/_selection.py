"""Selects cases by their ids, as pytest's -k does: words, with and, or, not and parentheses."""

import ast
import re
from collections.abc import Callable

from normcheck.suites._settings import InputError

Matches = Callable[[str], bool]
"""Tells whether a case has a word, which is in lower case."""

_OPERATORS = ("and", "or", "not", "(", ")")
_MOST_TOKENS = 500


def selector(expression: str) -> Callable[[str], bool]:
    """Raises InputError. A word selects the ids that contain it."""
    holds = parsed(expression)
    return lambda case: holds(case.__contains__)


def note_on(expression: str | None) -> list[str]:
    return [f"Only the cases that match -k {expression!r} were run"] * bool(expression)


def parsed(expression: str) -> Callable[[Matches], bool]:
    """Raises InputError. Alone, even "or" is a word."""
    tokens = re.findall(r"[()]|[^\s()]+", expression)
    if len(tokens) <= 1:
        return lambda matches: matches(expression.strip().lower())
    if len(tokens) > _MOST_TOKENS:
        raise InputError(f"-k has more than {_MOST_TOKENS} words")
    malformed = InputError(f"-k {expression!r} is not words joined by and, or, not and parentheses")

    def holds(node: ast.expr, matches: Matches) -> bool:
        match node:
            case ast.Name(name):
                return matches(tokens[int(name[1:])].lower())
            case ast.UnaryOp(ast.Not(), operand):
                return not holds(operand, matches)
            case ast.BoolOp(operator, operands):
                values = [holds(operand, matches) for operand in operands]
                return all(values) if isinstance(operator, ast.And) else any(values)
        raise malformed

    source = " ".join(t if t in _OPERATORS else f"w{index}" for index, t in enumerate(tokens))
    try:
        tree = ast.parse(source, mode="eval").body
    except (SyntaxError, MemoryError):  # The parser's word for too deep a nest.
        raise malformed from None
    holds(tree, bool)
    return lambda matches: holds(tree, matches)
