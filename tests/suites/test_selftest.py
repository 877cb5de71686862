"""The selftest's shortcut changes no outcome."""

from dataclasses import replace

import pytest

from normcheck.suites import _selftest
from normcheck.suites.catalogue import KERNELS


def outcome(monkeypatch, name, **changes):
    monkeypatch.setitem(KERNELS, name, replace(KERNELS[name], **changes))
    return _selftest._outcome(name, _selftest._rows(([name], ["--no-report", "-x"])))


@pytest.mark.parametrize("first", ["no-such-case", "values/float32/1x3/min-noise"])
def test_a_fault_that_the_first_cases_miss_is_caught_by_the_rest(monkeypatch, first):
    found = outcome(monkeypatch, "faulty:max-skips-nan", first=first)
    assert found.is_right
    assert found.evidence.endswith("reduce/known-faults/float32/1x3/max-skips-nan")


def test_the_first_cases_come_first(monkeypatch):
    found = outcome(monkeypatch, "faulty:max-skips-nan", first="non-finite/float64")
    assert found.is_right
    assert "reduce/non-finite/float64/" in found.evidence


def test_no_kernel_with_state_names_first_cases():
    stateful = [name for name, entry in KERNELS.items() if "_state_" in entry.kind.__module__]
    assert stateful
    assert not [name for name in stateful if KERNELS[name].first]
