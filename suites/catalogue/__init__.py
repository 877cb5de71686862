"""Kernels whose verdict is known, to test the judge. Run one as `faulty:NAME` or `sound:NAME`."""

from normcheck.suites.catalogue import (  # noqa: F401  Each registers its kernels.
    _fast_path_faults,
    _gradient_faults,
    _memory_faults,
    _path_faults,
    _reduction_kernels,
    _reduction_path_faults,
    _sound_norms,
    _state_faults,
    _value_faults,
)
from normcheck.suites.catalogue._entry import KERNELS

__all__ = ["KERNELS"]
