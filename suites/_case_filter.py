"""The part of the plugin behind the commands' -k.

pytest's own also matches the candidate and the test's name. There, `not rms_norm` leaves nothing of
rms_norm.py, and `not shapes` drops every check in test_shapes.py.
"""

import functools

import pytest

from normcheck.suites._ops import OPS
from normcheck.suites._selection import parsed


class CaseFilter:
    def __init__(self, expression: str) -> None:
        """Raises InputError."""
        self._holds = parsed(expression)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        ids = [case_id(item).lower() for item in items]
        is_in_an_id = functools.cache(lambda word: any(word in each for each in (*OPS, *ids)))

        def is_selected(item: pytest.Item, case: str) -> bool:
            def matches(word: str, names: str) -> bool:
                if is_in_an_id(word):
                    return word in case or word in names
                return any(word in keyword.lower() for keyword in item.keywords)

            # A test's name can add cases, as in pytest, but takes none away.
            test = f"{item.path.name} {item.name.partition('[')[0]}"
            return any(self._holds(functools.partial(matches, names=n)) for n in ("", test))

        items[:] = [item for item, case in zip(items, ids, strict=True) if is_selected(item, case)]


def case_id(item: pytest.Item) -> str:
    if marker := item.get_closest_marker("api"):
        return f"api/{marker.args[0]}/{item.name.removeprefix('test_')}"
    return item.name.rpartition(":")[2].removesuffix("]") if ":" in item.name else ""
