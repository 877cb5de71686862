"""Finds what a group of failures has in common that the passing cases do not."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

_CHANCE = 0.01  # A trait is named only if so many failures would seldom share it by luck.


def shared_traits(failed: pd.DataFrame, passed: pd.DataFrame) -> list[str]:
    """`passed` holds the passing cases of the same candidate and op."""
    if passed.empty:
        return ["every case that was judged"]
    cases = pd.concat([failed, passed], ignore_index=True)
    is_failure = cases.index < len(failed)
    candidates = {
        words: holds.to_numpy(bool)
        for words, holds in _traits(cases, cases[is_failure])
        if holds[is_failure].all()
    }
    found: list[str] = []
    left = is_failure | True
    while candidates and len(found) < 3:
        words = min(candidates, key=lambda words: (candidates[words] & left).sum())
        holds = candidates.pop(words)
        share = (holds & left).sum() / left.sum()
        # A trait that most cases have is easily shared by accident of the grid, unless it is the
        # first and is about widths, which the grid varies on purpose.
        most = 0.85 if not found and words.startswith("width") else 0.6
        if share > most or share ** min(len(failed), _distinct(failed, words)) > _CHANCE:
            continue
        found.append(f"only {words}")
        left = left & holds
    return found + ["grows with the offset"] * _grows_with_offset(cases, is_failure)


def _distinct(failed: pd.DataFrame, words: str) -> int:
    """Many failures of one shape are one piece of evidence about shapes, unless they are many."""
    about_shape = words.startswith(("width", "more than", "row counts"))
    return max(failed["shape"].nunique(), len(failed) // 4) if about_shape else len(failed)


def _traits(cases: pd.DataFrame, failed: pd.DataFrame) -> Iterator[tuple[str, "pd.Series[bool]"]]:
    first = failed.iloc[0]
    width, rows = cases["width"].astype(float), cases["rows"].astype(float)
    yield str(first["dtype"]), cases["dtype"] == first["dtype"]
    yield "16-bit dtypes", cases["dtype"].isin(["float16", "bfloat16"])
    yield "integers", cases["dtype"].str.contains("int")
    yield (
        f"reduction {first['reduction']}",
        cases["reduction"].notna() & (cases["reduction"] == first["reduction"]),
    )
    yield "std and variance", cases["reduction"].isin(["std", "variance"])
    yield "min and max", cases["reduction"].isin(["min", "max"])
    yield "with abs", cases["abs"].eq(True)
    yield "empty inputs", rows * width == 0
    yield "inputs with NaN or infinity", cases["finite"].eq(False)
    yield "strided or misaligned views", cases["layout"] != "contiguous"
    yield "misaligned views", cases["layout"].isin(["misaligned", "padded"])
    yield "ranks other than 2", cases["rank"] != 2
    for column, name in (("scale", "gamma"), ("center", "beta")):
        yield f"with {name}", cases[column].eq(True)
        yield f"without {name}", cases[column].eq(False)
    mixed = cases["param_dtype"].notna() & (cases["param_dtype"] != cases["dtype"])
    yield "float32 parameters with 16-bit inputs", mixed
    yield "epsilons other than 1e-5", cases["epsilon"].notna() & (cases["epsilon"] != 1e-5)
    yield f"width {first['width']}", width == first["width"]
    yield "odd widths", width % 2 == 1
    for step in (4, 8, 16, 32, 64, 128, 256):
        yield f"widths that are not a multiple of {step}", width % step != 0
        yield f"widths that are a multiple of {step}", width % step == 0
        yield f"row counts that are not a multiple of {step}", rows % step != 0
    yield "widths that are not a power of two", ~width.isin([2.0**k for k in range(32)])
    if (below := width[width < failed["width"].min()]).size:
        yield f"widths above {below.max():.0f}", width > below.max()
    if (below := rows[rows < failed["rows"].min()]).size:
        yield f"more than {below.max():.0f} rows", rows > below.max()


def _grows_with_offset(cases: pd.DataFrame, is_failure: Any) -> bool:
    sweep = cases.assign(failed=is_failure)
    sweep = sweep[(sweep["check"] == "offsets") & sweep["offset"].notna()]
    for _, ladder in sweep.groupby(["dtype", "shape"]):
        failures = ladder.sort_values("offset")["failed"].tolist()
        if any(failures) and not failures[0] and failures == sorted(failures):
            return True
    return False
