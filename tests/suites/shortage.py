"""Candidates on a machine whose shortage of memory is simulated."""

import pytest

from tests.support import candidate

# Each process that has run the kernel holds one share of the memory, until it ends.
MACHINE = """
    import os, signal, time
    from pathlib import Path
    Path("holders").mkdir(exist_ok=True)
    def short():
        {shortage}
    def layer_norm(*arguments):
        mine = Path("holders", str(os.getpid()))
        if not mine.exists():
            if sum(Path("/proc", p.name).exists() for p in mine.parent.iterdir()) >= {shares}:
                short()
            mine.touch()
        time.sleep({seconds})
        return right(*arguments)
"""
RAISES, KILLED = "raise MemoryError", "os.kill(os.getpid(), signal.SIGKILL)"
either_way = pytest.mark.parametrize("shortage", [RAISES, KILLED], ids=["raises", "killed"])


def scripted(name, before_call="pass", on_import="pass"):
    """Its statements see `start` and `call`, which count its processes and their calls from 1."""
    source = f"""
        import itertools, os, signal, time
        from pathlib import Path
        starts = Path(__file__).with_suffix(".starts")
        with starts.open("a") as file:
            file.write("x")
        start, calls = len(starts.read_text()), itertools.count(1)
        {on_import}
        def layer_norm(x, *rest):
            call, y = next(calls), right(x, *rest)
            time.sleep(0.001)
            {before_call}
            return y
    """
    return candidate(source, name)


def side(name, shares, shortage=RAISES, seconds=0):
    return candidate(MACHINE.format(shares=shares, shortage=shortage, seconds=seconds), name)
