"""Tells page faults that come by luck from those that one side's code causes.

glibc returns the top of its heap to the system once enough of it is free, and the next call faults
it in again. Whether a call's arrays lie at the top depends on all that the process did before.
"""

import statistics

_SECONDS_A_FAULT = 1e-6  # With clearing the page. In a virtual machine it can be a few times that.
_LEAST_BALANCE = 1 / 4
_RARE = 1 / 8  # Of the visits.
_ROOM_IN_INPUTS = 32  # With half of that, PyTorch's RMSNorm backward still outgrows it.
_LEAST_ROOM, _MOST_ROOM = 2**25, 2**29


class HeapLuck:
    def __init__(self, threshold: float) -> None:
        self._share = threshold / 100
        self._extras: list[float] = []
        """For each visit, what HEAD's extra page faults may have cost, as a share of a call."""

    def add_visit(self, base_faults: float, head_faults: float, call_seconds: float) -> None:
        self._extras.append((head_faults - base_faults) * _SECONDS_A_FAULT / call_seconds)

    @property
    def is_shown(self) -> bool:
        """Whether page faults have favoured each side by about as much, or one only rarely."""
        uneven = [extra for extra in self._extras if abs(extra) > self._share]
        less, more = sorted(sum(max(0, sign * extra) for extra in uneven) for sign in (1, -1))
        if 0 < len(uneven) <= _RARE * len(self._extras):
            return abs(statistics.median(self._extras)) < self._share / 10
        return less > _LEAST_BALANCE * more


def room_for(input_bytes: int) -> int:
    return min(max(_ROOM_IN_INPUTS * input_bytes, _LEAST_ROOM), _MOST_ROOM)
