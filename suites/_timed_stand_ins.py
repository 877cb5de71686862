"""For a workload that a candidate declines, one of the same size that it accepts."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from normcheck.suites._contestant import Contestant
from normcheck.suites._process import DiedError
from normcheck.suites._stand_ins import known_widths, none_found
from normcheck.suites._variants import Variant
from normcheck.suites._workloads import Workload


def with_stand_ins(
    workloads: Sequence[Workload], contestants: Iterable[Contestant], warn: Callable[[str], None]
) -> list[Workload]:
    """Each is followed by its stand-ins. All contestants take those, to do the same work."""
    groups = {workload: [workload] for workload in workloads}
    widths = sorted(known_widths() | {workload.shape[1] for workload in workloads})
    for contestant in contestants:
        routes = contestant.start().routes
        offered = [workload for workload in workloads if workload.is_offered(routes)]
        question = [
            (w.op, w.step, w.dtype, {axes: w.shape_with(axes) for axes in (1, 2, 3, 4)})
            for w in offered
        ]
        try:
            found = contestant.ask("variants", workloads=question, widths=widths)
        except DiedError as error:
            warn(none_found(contestant.process.launch.spec, error))
            continue
        for workload, fields in zip(offered, found, strict=True):
            if fields:
                groups[workload].append(replace(workload, variant=Variant(**fields)))
    return [workload for group in groups.values() for workload in dict.fromkeys(group)]
