"""The commands with `--device gpu` and a TensorFlow candidate, on a mock GPU."""

from pathlib import Path

import pytest

from tests.support import QUICK, QUICK_BENCH, ROOT, python

CANDIDATE = str(Path(__file__).with_name("candidate.py"))

OVERWRITES = """
import ctypes
from tests.mock_gpu.candidate import EMULATED, FRAMEWORK, impl
import tensorflow as tf

def address(tensor):
    pointer = ctypes.pythonapi.PyCapsule_GetPointer
    pointer.restype, pointer.argtypes = ctypes.c_void_p, (ctypes.py_object, ctypes.c_char_p)
    capsule = tf.experimental.dlpack.to_dlpack(tensor)
    return ctypes.c_void_p.from_address(pointer(capsule, b"dltensor")).value

earlier = []

def rms_norm(x, gamma, epsilon):
    y = impl.rms_norm(x, gamma, epsilon)
    if {}:
        ctypes.c_uint8.from_address(address({})).value ^= 1
    earlier.append(y)
    return y
"""

SHORT_OF_MEMORY = """
import numpy as np
from normcheck.suites._host.clocks import GpuClock
from normcheck.suites._host.frameworks import TensorFlow
from normcheck.suites._host.serve import _described
from normcheck.suites._judge import failure

framework, clock = TensorFlow("gpu"), GpuClock()
clock.copier(1000 << 20, 1)
for greedy in (lambda: clock._allocate(2**30), lambda: framework.upload(np.ones(2**25, "f"))):
    try:
        greedy()
    except Exception as error:
        print(failure("", "", _described(error)["error"]).lacks_memory)
"""


@pytest.fixture(autouse=True)
def _tests_can_be_imported(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def test_the_ops_conform_at_strict(cli):
    found = cli("run", CANDIDATE, "--device=gpu", "--level=strict", "-k", "not (huge or paths)")
    assert (found.code, set(found.table()["status"])) == (0, {"passed"})
    assert "in an emulator" in found.text


def test_bench_and_the_gate_reach_a_verdict(cli):
    flags = ("--device=gpu", "-k", "rms_norm or std")
    assert cli("bench", CANDIDATE, *QUICK_BENCH, *flags).code == 0
    assert cli("gate", CANDIDATE, CANDIDATE, *QUICK, *flags).code == 0


def test_an_earlier_output_is_read_again_from_the_device(cli):
    Path("mine.py").write_text(OVERWRITES.format("earlier", "earlier[-1]"))
    Path("all").write_text("*")
    flags = ("--device=gpu", "--expect-failures=all", "-k", "rms_norm/outputs-kept/float32")
    table = cli.run("mine.py", *flags).table()
    messages = table[table["op"] == "rms_norm"]["message"]
    assert {"an earlier call's y has changed" in each for each in messages} == {True}


def test_an_input_is_read_again_after_timing(cli):
    Path("mine.py").write_text(OVERWRITES.format("len(earlier) == 2", "x"))
    found = cli("bench", "mine.py", "--device=gpu", *QUICK_BENCH, "-k", "rms_norm/")
    assert (found.code, "x is changed by the call" in found.text) == (1, True)


def test_a_device_that_is_full_counts_as_a_lack_of_memory():
    assert python(SHORT_OF_MEMORY).split() == ["True", "True"]
