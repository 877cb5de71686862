"""Makes one call of the candidate, and observes what it did besides returning."""

import contextlib
from typing import Any

import numpy as np

from normcheck.reference._dtypes import Array, real_array
from normcheck.reference._foreign import to_numpy
from normcheck.suites._call import Call
from normcheck.suites._host import training
from normcheck.suites._host.candidate import AUTODIFF, Candidate
from normcheck.suites._host.frameworks import NotDifferentiableError
from normcheck.suites._host.layouts import Placed, same_bits
from normcheck.suites._ops import OPS
from normcheck.suites._usages import GRAD_MODE

_MOST_HELD_BYTES = 2**26
_MOST_IN_A_GRAPH = 2**26


class Runner:
    def __init__(self, candidate: Candidate) -> None:
        self._candidate = candidate
        self._placed: dict[str, Placed] = {}
        self._held: list[tuple[str, Any, Array]] = []  # Outputs, with what they were at first.

    def call(
        self, call: Call, route: str, first: bool, last: bool, was_spoilt: bool
    ) -> dict[str, Any]:
        """`first` and `last` bracket a sequence, through which earlier outputs must survive.

        `was_spoilt` says that an earlier process has replied "spoilt": see training.py.
        """
        candidate = self._candidate
        if first:
            self._held, self._placed = [], {}
        if not candidate.supports(call):
            return {"declined": True}
        candidate.get_ready(call, route)
        stale = self._place(call)
        values = call.to_dict() | {name: placed.value for name, placed in self._placed.items()}
        between = (lambda: self._other_forward(call, route)) if call.interrupted else None
        try:
            returned = self._as_in_training(call, values, was_spoilt) or candidate.invoke(
                OPS[call.op], route, values, between
            )
        except NotDifferentiableError as error:
            return {"not_differentiable": str(error)}
        except training.SpoiltError:
            return {"spoilt": True}
        # No device-wide wait comes first: a result must be ready on the stream that returns it.
        outputs = {name: snapshot(name, value, call) for name, value in returned.items()}
        if last:
            stale += self._stale()
        elif sum(old.nbytes for *_, old in self._held) < _MOST_HELD_BYTES:
            whole = [n for n in outputs if call.tiles == 1 or n not in ("y", "dx")]
            self._held += [(n, returned[n], v) for n in whole if (v := outputs[n]) is not None]
        placed = self._placed.items()
        reply = {
            "outputs": outputs,
            "stale": stale,
            "changed": [
                n for n, p in placed if n not in candidate.overwrites and p.values_changed()
            ],
            "overrun": [n for n, p in placed if p.surroundings_changed()],
        }
        if last:
            self._held, self._placed = [], {}
        return reply

    def _as_in_training(
        self, call: Call, values: dict[str, Any], was_spoilt: bool
    ) -> dict[str, Any] | None:
        """None for any other call, and where the kernel refuses inputs that need a gradient."""
        candidate, framework = self._candidate, self._candidate.framework
        if call.usage != GRAD_MODE or not candidate.skips_training(call):
            return None
        overwritten = self._placed.keys() & candidate.overwrites
        # Malformed input has to raise, and a graph keeps every temporary of a huge one.
        claims = was_spoilt or call.is_malformed or call.x.size * call.tiles > _MOST_IN_A_GRAPH

        def forward(inputs: dict[str, Any]) -> dict[str, Any]:
            writable = {n: framework.writable(inputs[n]) for n in overwritten if not claims}
            return candidate.invoke(OPS[call.op], call.op, values | inputs | writable)

        attempt = training.with_claims if claims else training.with_leaves
        outputs = attempt(framework.library, forward, {name: values[name] for name in self._placed})
        if outputs is None:
            for name in overwritten:
                self._placed[name].refill(call.arrays[name], call.marks)
        return outputs

    def _place(self, call: Call) -> list[str]:
        framework, previous = self._candidate.framework, self._placed
        reuse = call.in_place and framework.has_views
        stale = self._stale() if reuse else []
        self._placed = {}
        for name, array in call.arrays.items():
            layout, tiles = call.layouts.get(name, ""), call.tiles if name in ("x", "dy") else 1
            # The memory of an input that may be overwritten can belong to an earlier output.
            old = None if name in self._candidate.overwrites else previous.get(name)
            if reuse and old and old.signature == (array.shape, array.dtype, layout, tiles):
                old.refill(array, call.marks)
                self._placed[name] = old
            else:
                self._placed[name] = Placed(framework, array, layout, tiles, call.marks)
        if reuse:
            # An output may be a view of an input, and then this refill has changed it.
            self._held = [
                (name, value, np.array(_received(name, value))) for name, value, _ in self._held
            ]
        return stale

    def _stale(self) -> list[str]:
        afresh = self._candidate.framework.afresh
        return [
            name
            for name, value, before in self._held
            if not same_bits(_received(name, afresh(value)), before)
        ]

    def _other_forward(self, call: Call, route: str) -> None:
        changed: Any = {n: (1 - np.roll(a, 1) / 4).astype(a.dtype) for n, a in call.arrays.items()}
        alike = call.but(**changed | {"dy": None}, layouts={}, usage="")
        if not call.other_settings:
            self._forward(alike, route)
            return
        shape = (13, 33) if call.shape == (16, 128) else (16, 128)
        resized: Any = {
            name: np.resize(array, shape if name == "x" else shape[-1:])
            for name, array in alike.arrays.items()
        }
        smaller = alike.but(**resized, tiles=1)
        others = [smaller.but(epsilon=1e-3), smaller, alike.but(epsilon=1e-3)]
        with contextlib.suppress(Exception):  # Its own cases report what it cannot take.
            self._forward(next(filter(self._candidate.supports, others)), route)

    def _forward(self, call: Call, route: str) -> None:
        """The forward pass alone of a gradient's call."""
        candidate, forward = self._candidate, OPS[str(OPS[call.op].forward)]
        values = call.to_dict() | {
            name: Placed(candidate.framework, array, tiles=call.tiles if name == "x" else 1).value
            for name, array in call.arrays.items()
        }
        if route == AUTODIFF or route.endswith("_vjp"):
            candidate.vjp(OPS[call.op], route, values)
        elif forward.name in candidate.routes and candidate.supports(call.but(op=forward.name)):
            candidate.invoke(forward, candidate.routes[forward.name][0], values)


def _received(name: str, value: Any) -> Array:
    # A Python integer can be larger than any of numpy's.
    is_too_large = type(value) is int and not -(2**63) <= value < 2**64
    array = to_numpy(float(value) if is_too_large else value)
    if array.dtype == np.longdouble and name not in ("y", "dx"):
        with np.errstate(over="ignore"):
            array = array.astype(np.float64)
    return real_array(array, name)


def snapshot(name: str, value: Any, call: Call) -> Array | None:
    if value is None:
        return None
    array = _received(name, value)
    if call.tiles > 1 and name in ("y", "dx") and array.shape == call.shape:
        return _envelope(array.reshape(call.tiles, *call.x.shape))
    return np.array(array)


def _envelope(tiles: Array) -> Array:
    """The least and the greatest value of each element over the tiles. Both keep a NaN."""
    low = high = tiles[0]
    with np.errstate(invalid="ignore"):
        for tile in tiles:
            if not same_bits(tile, tiles[0]):
                low, high = np.minimum(low, tile), np.maximum(high, tile)
    return np.stack([low, high])
