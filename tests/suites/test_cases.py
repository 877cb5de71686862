"""Which calls a run makes, and in what order."""

import itertools
from pathlib import Path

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
