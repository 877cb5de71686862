"""The cores on which the gate's processes start each request."""

import os
import signal
from pathlib import Path

import pytest

from normcheck.suites import _cores
from normcheck.suites._contestant import Contestant
from normcheck.suites._process import Launch
from normcheck.suites._workloads import Workload
from tests.support import QUICK, candidate, verdicts

pytestmark = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")


def test_both_sides_start_each_request_on_the_same_core_and_are_free_to_leave_it(cli):
    source = """
        import os
        set_affinity, usual = os.sched_setaffinity, os.sched_getaffinity(0)
        def noting(thread, cores):
            set_affinity(thread, cores)
            if len(cores) == 1:
                print(*cores, file=open(__file__ + ".cores", "a"))
        os.sched_setaffinity = noting
        def layer_norm(*arguments):
            assert os.sched_getaffinity(0) == usual
            return right(*arguments)
    """
    sides = [candidate(source, name) for name in ("base.py", "head.py")]
    result = cli("gate", *sides, *QUICK, "--threshold=100000")
    assert verdicts(result) == {"layer_norm": "fine"}
    base, head = (Path(f"{side}.cores").read_text().split() for side in sides)
    assert len(base) >= 12
    assert base == head


@pytest.mark.parametrize("core", [0, 1])
def test_other_threads_thaw_off_the_callers_core_and_have_their_own_cores_in_a_call(
    tmp_path, monkeypatch, core
):
    source = f"""
        import os, threading, time
        usual = os.sched_getaffinity(0)
        own = {{sorted(usual)[{core}]}}
        free, pinned = (threading.Thread(target=time.sleep, args=[600]) for _ in range(2))
        free.start(), pinned.start()
        os.sched_setaffinity(pinned.native_id, own)
        print(free.native_id, pinned.native_id, file=open("threads", "w"))
        def layer_norm(*arguments):
            assert [os.sched_getaffinity(t.native_id) for t in (free, pinned)] == [usual, own]
            return right(*arguments)
    """
    killpg, at_thaw = os.killpg, []

    def noting(group, number):
        if number == signal.SIGCONT:
            threads = [group, *map(int, Path("threads").read_text().split())]
            at_thaw.append([os.sched_getaffinity(thread) for thread in threads])
        killpg(group, number)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "killpg", noting)
    side = Contestant(Launch(candidate(source)))
    side.core = core
    try:
        side.prepare(Workload("layer_norm", "forward", "float32", (8, 16)))
        assert side.round(0), side.verdict
    finally:
        side.process.stop()
    usual = at_thaw[0][0]
    own = {sorted(usual)[core]}
    assert at_thaw == [[usual, usual - own, own]] * 2


def test_a_process_that_is_gone_is_left_for_the_request_to_find():
    beyond_any_pid, entered = 2**22 + 1, False
    with _cores.left_to_main_thread(beyond_any_pid, 0):
        entered = True
    assert entered
