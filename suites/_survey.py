"""What is found out about a candidate once, before any case runs."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product

from normcheck.reference._dtypes import FLOATS
from normcheck.suites import _norm_grid, _stand_ins
from normcheck.suites._host.candidate import AUTODIFF
from normcheck.suites._ops import OPS
from normcheck.suites._process import DiedError
from normcheck.suites._settings import Settings
from normcheck.suites._stand_ins import StandIns
from normcheck.suites._subject import Subject

_PROBES = 12  # So many calls without a gradient show that a kernel has none.


def survey(subject: Subject, settings: Settings, warn: Callable[[str], None]) -> StandIns:
    """Also takes the gradients that autodiff does not reach out of the subject's description."""
    found = {}
    try:
        found = subject.scopes(_stand_ins.question(subject.description.routes, settings))
    except DiedError as error:
        warn(_stand_ins.none_found(subject.launch.spec, error))
    stand_ins = StandIns(found)
    routes = {
        op: routes
        for op, routes in subject.description.routes.items()
        if routes != [AUTODIFF] or _has_gradient(subject, op, stand_ins)
    }
    subject.description = replace(subject.description, routes=routes)
    return stand_ins


def _has_gradient(subject: Subject, op: str, stand_ins: StandIns) -> bool:
    """A kernel for inference has none. One that loses it only on some inputs is at fault."""
    shapes, tried = [(16, 128), *_norm_grid.NARROW[5:], *_norm_grid.WIDE], 0
    for shape, dtype, absent in product(shapes, FLOATS, [(), ("beta",), ("gamma", "beta")]):
        recipe = _norm_grid.recipe(OPS[op], dtype, shape, "", **dict.fromkeys(absent))
        try:
            reply = subject.call(stand_ins.of(recipe).call(), AUTODIFF)
        except DiedError:
            return True  # The run will pin this on a case.
        if "declined" not in reply and "not_differentiable" not in reply:
            return True
        tried += "not_differentiable" in reply
        if tried == _PROBES:
            return False
    return not tried
