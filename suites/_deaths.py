"""Keeps a candidate that crashes or hangs again and again from taking the run hostage."""

from collections import defaultdict

from normcheck.suites._settings import Recipe

Trait = tuple[str, object]


class Deaths:
    """Once deaths have cost an op its allowance of time, cases like the fatal ones are not run."""

    def __init__(self, timeout: float) -> None:
        self._allowance = max(15.0, 2 * timeout)
        self._lost: dict[str, float] = defaultdict(float)
        self._fatal_shapes: dict[tuple[str, Trait], set[object]] = defaultdict(set)
        self._survived: set[tuple[str, Trait]] = set()

    def record(self, recipe: Recipe, check: str, died: bool, seconds: float) -> None:
        self._lost[recipe.op] += seconds * died
        for trait in _traits(recipe, check):
            if died:
                self._fatal_shapes[recipe.op, trait].add(recipe.shape)
            else:
                self._survived.add((recipe.op, trait))

    def reason_to_skip(self, recipe: Recipe, check: str) -> str:
        lost = self._lost[recipe.op]
        if lost > 10 * self._allowance:
            return "this op has crashed or hung too often"
        if lost > self._allowance:
            for trait in _traits(recipe, check):
                key = (recipe.op, trait)
                deaths = len(self._fatal_shapes[key])
                if (
                    deaths >= 1
                    if trait[0] == "shape"
                    else deaths >= 3 and key not in self._survived
                ):
                    return f"cases with the same {trait[0]} have crashed or hung"
        return ""


def _traits(recipe: Recipe, check: str) -> list[Trait]:
    return [
        ("shape", recipe.shape),
        ("dtype", recipe.dtype),
        ("check", check),
        ("layout", recipe.layout),
    ]
