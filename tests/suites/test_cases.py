"""Which calls a run makes, and in what order."""

import itertools
from collections import Counter
from pathlib import Path

import pytest

from normcheck.suites._settings import Settings
from normcheck.suites.conformance import (
    test_autodiff,
    test_same_bits,
    test_shapes,
    test_state,
    test_values,
)
from tests.support import candidate, python

LOGS_ITS_CALLS = """
    def layer_norm(x, *rest):
        with open("calls", "a") as log:
            print(x.dtype, x.shape, x.tobytes().hex()[:200], sep=";", file=log)
        return right(x, *rest)
"""


def calls():
    lines = Path("calls").read_text().splitlines()
    Path("calls").unlink()
    return [tuple(line.split(";")) for line in lines]


def test_the_seed_alone_decides_what_hypothesis_draws(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("numbers_of_mine.py").write_text(f"NUMBERS = {[k + 0.5 for k in range(300)]}")

    def drawn(seed, *modules):
        source = f"""
            import {", ".join(["sys", *modules])}
            from normcheck._cli import main
            sys.exit(main(sys.argv[1:]))
        """
        python(source, "run", candidate(LOGS_ITS_CALLS), "--jobs=1", "-k=any-", f"--seed={seed}")
        return calls()

    first = drawn(0)
    assert drawn(0, "numbers_of_mine") == first
    assert drawn(1) != first


def test_cases_that_a_kernel_compiles_once_for_run_together(cli):
    select = "(13x33 or 16x128 or 14x7 or 7x12) and not workspace and not layouts"
    assert cli.run(candidate(LOGS_ITS_CALLS), "-k", select).code == 0
    runs = [kind for kind, _ in itertools.groupby(call[:2] for call in calls())]
    assert len(runs) == len(set(runs)) > 10


@pytest.mark.parametrize("profile", ["quick", "full"])
def test_no_two_cases_share_an_id(profile):
    settings, ids = Settings("strict", profile), []
    for module in (test_autodiff, test_same_bits, test_shapes, test_state, test_values):
        for name in filter(lambda name: name.startswith("test_"), vars(module)):
            check, *grids = getattr(module, name).pytestmark[0].args
            ids += [recipe.case_id(check) for grid in grids for recipe in grid(settings)]
    assert len(ids) > 4000
    assert [case for case, count in Counter(ids).items() if count > 1] == []
