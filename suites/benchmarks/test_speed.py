"""How fast each candidate is, on each workload where its result is right."""

import pytest

from normcheck.suites._bench_session import CLOCK


@pytest.mark.benchmark(timer=CLOCK.now)
def test_speed(benchmark, timing):
    # The calls were made in the candidate's own process, in rounds interleaved with the others'.
    # The clock plays their times back, so that pytest-benchmark can save and compare them.
    times = iter(timing.times_if_right())
    benchmark.name = benchmark.fullname = timing.name
    benchmark.group = timing.workload.id
    benchmark.extra_info.update(timing.row | timing.noise)
    benchmark.pedantic(lambda: CLOCK.advance(next(times)), rounds=len(timing.times))
