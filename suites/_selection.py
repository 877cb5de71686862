"""Selects cases by their ids, as pytest's -k does: words, with and, or, not and parentheses."""

import ast
import re
from collections.abc import Callable

from normcheck.suites._settings import InputError

_OPERATORS = ("and", "or", "not", "(", ")")
_MOST_TOKENS = 500


def selector(expression: str) -> Callable[[str], bool]:
    """Raises InputError. A word selects the ids that contain it; alone, even the word "or"."""
    tokens = re.findall(r"[()]|[^\s()]+", expression)
    if len(tokens) <= 1:
        return lambda case: expression.strip().lower() in case
    if len(tokens) > _MOST_TOKENS:
        raise InputError(f"-k has more than {_MOST_TOKENS} words")
    malformed = InputError(f"-k {expression!r} is not words joined by and, or, not and parentheses")

    def holds(node: ast.expr, case: str) -> bool:
        match node:
            case ast.Name(name):
                return tokens[int(name[1:])].lower() in case
            case ast.UnaryOp(ast.Not(), operand):
                return not holds(operand, case)
            case ast.BoolOp(operator, operands):
                values = [holds(operand, case) for operand in operands]
                return all(values) if isinstance(operator, ast.And) else any(values)
        raise malformed

    source = " ".join(t if t in _OPERATORS else f"w{index}" for index, t in enumerate(tokens))
    try:
        tree = ast.parse(source, mode="eval").body
    except (SyntaxError, MemoryError):  # The parser's word for too deep a nest.
        raise malformed from None
    holds(tree, "")
    return lambda case: holds(tree, case)
