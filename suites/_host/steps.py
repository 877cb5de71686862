"""Builds the step that a benchmark times from a candidate's functions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from normcheck.reference import ALLOWED_NORMS, ALLOWED_REDUCTIONS
from normcheck.suites._call import Call
from normcheck.suites._host.candidate import AUTODIFF, REDUCE_ALL, Candidate, Case, named
from normcheck.suites._ops import OPS, Op

ALL_REDUCTIONS = "all"
NAMES = ALLOWED_REDUCTIONS + ALLOWED_NORMS

Arrays = dict[str, Any]
Run = Callable[[Any], dict[str, Any]]


@dataclass(frozen=True)
class Step:
    route: str
    run: Run
    """Timed. It takes what `setup` returns, and gives the outputs by name."""
    setup: Callable[[Arrays], Any] = lambda arrays: arrays


def parts(candidate: Candidate, case: Case, together: bool) -> list[Case]:
    """What `supports` has to accept, for the step to be timed."""
    if case.reduction == ALL_REDUCTIONS:
        return [replace(case, reduction=name) for name in NAMES]
    op = OPS[case.op]
    if together and op.forward and _route(candidate, op) == op.name:
        return [replace(case, op=op.forward), case]
    return [case]


def _route(candidate: Candidate, op: Op) -> str:
    # A vjp comes last, and is preferred: it need not repeat any of the forward pass.
    return candidate.routes[op.name][-1 if op.forward else 0]


def step_for(candidate: Candidate, call: Call, together: bool) -> Step:
    op, module = OPS[call.op], candidate.module
    route = _route(candidate, op)
    compiled = getattr(module, "COMPILE", lambda function: function)
    # A compiler would try to trace the call's own arrays.
    constants = call.to_dict() | dict.fromkeys(call.arrays)

    def invoke(arrays: Arrays) -> dict[str, Any]:
        return candidate.invoke(op, route, constants | arrays)

    def all_reductions(arrays: Arrays) -> dict[str, Any]:
        if REDUCE_ALL in candidate.routes[op.name]:
            values = module.reduce_all(arrays["x"], call.abs)
            return {name: values[name] for name in NAMES}
        return {name: module.reduce(arrays["x"], name, call.abs) for name in NAMES}

    if call.reduction == ALL_REDUCTIONS:
        return Step(route, compiled(all_reductions))
    if not op.forward or (route == op.name and not together):
        return Step(route, compiled(invoke))
    forward = OPS[op.forward]
    if route == op.name:
        return _two_calls(candidate, route, forward, constants, invoke, compiled)
    # torch.compile takes the forward function, and makes the backward pass from it.
    is_compiled_torch = hasattr(module, "COMPILE") and candidate.framework.module == "torch"
    if together and not (route == AUTODIFF and is_compiled_torch):
        return Step(route, compiled(invoke))

    # As an argument, epsilon would be traced, and a kernel that needs its value would fail.
    function = compiled(lambda arrays: candidate.direct(forward, constants | arrays))
    if together:
        return Step(route, lambda a: candidate.invoke(op, route, constants | a, compiled=function))

    def setup(arrays: Arrays) -> Any:
        """For the backward pass alone, a forward pass runs untimed before each one."""
        y, pullback = candidate.vjp(op, route, constants | arrays, function)
        candidate.framework.finish([y])
        return pullback, arrays["dy"]

    return Step(route, lambda ready: named(ready[0](ready[1]), op), setup)


def _two_calls(
    candidate: Candidate,
    route: str,
    forward: Op,
    constants: Arrays,
    gradient: Run,
    compiled: Callable[[Run], Run],
) -> Step:
    """The forward function, then the gradient function, which needs what that one overwrites."""
    first = candidate.routes[forward.name][0]
    spoilt = [name for name in candidate.overwrites if name in forward.arguments]

    def setup(arrays: Arrays) -> Arrays:
        spares = {f"spare {name}": arrays[name] * 1 for name in spoilt if name in arrays}
        candidate.framework.wait(spares)
        return arrays | spares

    def both(arrays: Arrays) -> dict[str, Any]:
        spares = {name: arrays[f"spare {name}"] for name in spoilt if name in arrays}
        return candidate.invoke(forward, first, constants | arrays | spares) | gradient(arrays)

    return Step(route, compiled(both), setup)
