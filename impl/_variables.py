"""Finds variables by name, the same way for Keras 3 and for plain TensorFlow."""

import re
from collections.abc import Iterable
from typing import Any

Pattern = str | re.Pattern[str]


def get_variable_name(variable: Any) -> str:
    """The variable's full name, with its layers or scopes, and without a trailing ":N"."""
    # In Keras 3 the name is only "gamma", and a tf.Variable has no path.
    name = getattr(variable, "path", None) or getattr(variable, "name", None)
    if not isinstance(name, str):
        raise TypeError(f"expected a Keras or TensorFlow variable, not {type(variable).__name__}")
    return re.sub(r":[0-9]+\Z", "", name)


def is_variable_matched_by_regexes(
    variable: Any, regexes: Pattern | Iterable[Pattern] | None
) -> bool:
    """Whether any of the patterns is found in the variable's full name."""
    name = get_variable_name(variable)
    if regexes is None:
        return False
    try:
        given = [regexes] if isinstance(regexes, str | re.Pattern) else regexes
        patterns = [re.compile(pattern) for pattern in given]
    except re.error as error:
        raise ValueError(f"{error.pattern!r} is not a regular expression: {error}") from None
    return any(pattern.search(name) for pattern in patterns)
