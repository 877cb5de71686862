"""The emulator keeps CUDA's rules, and refuses a kernel that breaks one."""

import ctypes
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from normcheck.impl import _cuda_build
from normcheck.impl._cuda_emulator import EmulatedLaunchers
from normcheck.impl._toolchain import find_compiler


class Specimens(EmulatedLaunchers):
    def run(self, kernel, blocks=1, threads=64, shared=256, opt_in=False, size=64, writable=True):
        """The kernel's output, or the message that it was refused with."""
        out = np.zeros(size, np.int32)
        self.library.run.restype = ctypes.c_char_p
        grid = ctypes.c_int64(blocks), threads, shared, ctypes.c_bool(opt_in)
        with self._stream([out], [out] * writable):
            message = self.library.run(self.library[kernel], *grid, self._pointer(out))
        return message.decode() if message else out.tolist()


@pytest.fixture
def specimens(own_cache):
    source = Path(__file__).with_name("specimens.cu")
    specimens = Specimens(_cuda_build.for_emulation(find_compiler(), sources=[source]).library())
    specimens.configure()
    return specimens


def test_threads_exchange_values_through_shared_memory(specimens):
    assert specimens.run("Reverse", threads=1024, shared=4096, size=1024) == [*range(1024)][::-1]


def test_parts_of_a_warp_shuffle_on_their_own(specimens):
    assert specimens.run("Shuffle") == [thread ^ 5 for thread in range(64)]


def test_each_block_finds_its_shared_memory_poisoned(specimens):
    assert specimens.run("ReadsUnwritten", blocks=3, threads=1, size=3) == [-1, -1, -1]


@pytest.mark.parametrize(("blocks", "threads"), [(12, 1), (1, 32), (1, 128)])
def test_everything_runs_once_in_an_order_that_varies_with_the_seed(specimens, blocks, threads):
    def orders(seed):
        specimens.configure(seed=seed)
        return [specimens.run("Order", blocks, threads, size=blocks * threads) for _ in range(8)]

    found = orders(1)
    assert all(sorted(order) == [*range(blocks * threads)] for order in found)
    assert len({order[0] // 32 if threads > 32 else order[0] for order in found}) > 1
    assert found == orders(1) != orders(2)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("SkipsBarrier", "a barrier that not all its threads reach"),
        ("TwoBarriers", "but others on line"),
        ("SkipsShuffle", "a shuffle that not all its threads reach"),
        ("OutsideOwnMask", "but is not in the mask"),
        ("SourceOutsideMask", "which is not in the mask"),
        ("WritesBefore", "outside every buffer"),
        ("WritesPast", "thread 63: write of 4 bytes"),
        ("PastShared", "outside every buffer"),
        ("MisalignedVector", "misaligned read of 16 bytes"),
    ],
)
def test_a_fault_is_named_and_leaves_the_device_usable(specimens, kernel, message):
    found = specimens.run(kernel)
    assert message in found
    assert kernel in found
    assert specimens.run("Reverse") == [*range(64)][::-1]


def test_a_write_to_an_input_is_a_fault(specimens):
    assert "in a read-only buffer" in specimens.run("Reverse", writable=False)


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        ({"threads": 1025}, "1 to 1024 threads"),
        ({"threads": 0}, "1 to 1024 threads"),
        ({"blocks": 0}, "1 to 2^31 - 1 blocks"),
        ({"blocks": 2**31}, "1 to 2^31 - 1 blocks"),
        ({"shared": 48 * 1024 + 1}, "may have 49152 bytes"),
        ({"shared": 227 * 1024 + 1, "opt_in": True}, "may have 232448 bytes"),
    ],
)
def test_a_launch_beyond_a_limit_is_refused(specimens, launch, message):
    assert message in specimens.run("Nothing", **launch)


@pytest.mark.parametrize(("kib", "opt_in"), [(48, False), (227, True)])
def test_a_launch_at_the_limits_runs(specimens, kib, opt_in):
    assert specimens.run("Reverse", shared=kib * 1024, opt_in=opt_in)[0] == 63


def test_a_device_that_cannot_exist_is_refused(specimens):
    with pytest.raises(ValueError, match="48 to 227 KiB"):
        specimens.configure(shared_kib=228)


@np.errstate(all="ignore")
def test_16_bit_conversions_agree_with_numpy_at_and_beside_every_tie(specimens):
    def call(name, *arguments):
        specimens.library[name](*(a if type(a) is int else a.ctypes for a in arguments))

    def same(a, b):
        return ((a.view(f"u{a.itemsize}") == b.view(f"u{a.itemsize}")) | (a != a) & (b != b)).all()

    halves, widened = np.arange(2**16, dtype=np.uint16).view(np.float16), np.empty(2**16, "f4")
    call("widen", halves, halves.size, widened)
    assert same(widened, halves.astype(np.float32))

    ties = np.arange(2**20, dtype=np.uint32) << 12
    values = np.concatenate([ties - 1, ties, ties + 1]).view(np.float32)
    narrowed = [np.empty(values.size, dtype) for dtype in (np.float16, ml_dtypes.bfloat16)]
    call("narrow", values, values.size, *narrowed)
    assert all(same(array, values.astype(array.dtype)) for array in narrowed)
