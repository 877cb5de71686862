"""Page faults that come by luck are taken out of a gate, and those of one side's code stay in."""

import platform

import pytest

from normcheck.suites._contestant import Contestant
from normcheck.suites._heap_luck import HeapLuck, room_for
from normcheck.suites._process import Launch
from normcheck.suites._workloads import Workload
from tests.support import candidate, verdicts

KEPT = "layer_norm/forward/float32/8x16 is timed with freed memory kept"


@pytest.mark.parametrize(
    ("visits", "is_luck"),
    [
        ([(0, 3000), (2000, 0)], True),
        ([(0, 3000), *[(0, 0)] * 7], True),
        ([(3000, 0), *[(0, 0)] * 7], True),
        ([(0, 0)] * 20, False),
        ([(8192, 8192)] * 20, False),
        ([(10, 0), (0, 10)] * 10, False),
        ([(0, 3000)] * 20, False),
        ([(3000, 6000), (500, 3000)] * 10, False),
        ([(0, 3000), (100, 0)] * 10, False),
        ([(0, 3000), (0, 0), (0, 0)] * 10, False),
        ([*[(0, 49)] * 7, (0, 51)], False),
    ],
)
def test_faults_are_luck_if_they_favour_each_side_or_are_rare(visits, is_luck):
    luck = HeapLuck(threshold=5)
    for base, head in visits:
        luck.add_visit(base, head, call_seconds=0.001)
    assert luck.is_shown == is_luck


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is glibc that trims the heap")
def test_room_ends_the_page_faults_of_temporaries_for_one_visit(tmp_path):
    source = """
        def layer_norm(*arguments):
            temporaries = [np.ones(2**18, np.float32) for _ in range(12)]
            return right(*arguments)
    """
    side, faults = Contestant(Launch(str(candidate(source, tmp_path / "kernel.py")))), []
    try:
        for has_room in (False, True, False):
            side.prepare(Workload("layer_norm", "forward", "float32", (8, 16)))
            if has_room:
                side.make_room(room_for(8 * 16 * 4))
            for _ in range(3):
                side.round(0.01)
            faults.append(side.faults_per_call())
            side.release()
    finally:
        side.process.stop()
    before, with_room, after = faults
    assert with_room < 1 <= min(before, after)


def faulting(name, visits):
    """In those visits a call touches new pages, unless its heap has room."""
    source = f"""
        import mmap, time
        from normcheck.suites._host import timing

        def prepare(self, *arguments, real=timing._Bench.prepare, **named):
            global heap, visit
            with open(__file__ + ".count", "a") as count:
                heap, visit = self._heap, count.tell()
                count.write(".")
            return real(self, *arguments, **named)

        timing._Bench.prepare = prepare

        def layer_norm(*arguments):
            time.sleep(0.0005)
            if ({visits}) and not heap._pin:
                with mmap.mmap(-1, 2**26) as pages:
                    pages[:: mmap.PAGESIZE] = bytes(2**26 // mmap.PAGESIZE)
            return right(*arguments)
    """
    return candidate(source, name)


def test_a_case_whose_faults_take_turns_is_decided_without_them(cli):
    sides = faulting("base.py", "visit % 2"), faulting("head.py", "visit % 2 == 0")
    result = cli("gate", *sides, "--shape=8x16", "--threshold=100", "--budget=30")
    assert verdicts(result) == {"layer_norm": "fine"}
    assert KEPT in result.text
