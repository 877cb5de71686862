"""Finds the names in a candidate that were likely meant to be those of the contract."""

from collections.abc import Iterable, Iterator

from normcheck.suites._ops import FUNCTIONS

# DEVICES is left out: many modules have a DEVICE of their own.
_CONTRACT = (
    *FUNCTIONS,
    *("reduce_all", "supports", "FRAMEWORK", "OVERWRITES", "COMPILE", "EMULATED"),
)


def misspellings(names: Iterable[str]) -> dict[str, str]:
    """Each such name, with the one that is absent."""
    own = [name for name in names if isinstance(name, str) and not name.startswith("_")]
    return {
        name: meant
        for name in own
        for meant in _CONTRACT
        if name not in _CONTRACT and meant not in own and _is_near(name, meant)
    }


def _is_near(name: str, meant: str) -> bool:
    if (name.islower(), name.isupper()) != (meant.islower(), meant.isupper()):
        return name.lower() == meant.lower()  # Not a class LayerNorm, nor a variable `compiled`.
    a, b = (each.replace("_", "").lower() for each in (name, meant))
    return not {a, *_less_one_letter(a)}.isdisjoint({b, *_less_one_letter(b)})


def _less_one_letter(word: str) -> Iterator[str]:
    return (word[:k] + word[k + 1 :] for k in range(len(word)))
