"""The memory of large CPU outputs: how much is kept, and where in a page an output starts."""

import ctypes
import math

import numpy as np
import pytest
import tensorflow as tf

from normcheck import impl
from tests.support import python

PAGE = 4096


def test_the_memory_kept_between_calls_stays_under_its_cap():
    source = """
        from normcheck.suites.candidates._tensorflow import tf
        from normcheck import impl
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) * 4096 >> 20
        x = tf.ones((2**13, 2**10))
        impl.layer_norm(x[:999])
        before = resident()
        outputs = [impl.layer_norm(x) for _ in range(10)]
        held = resident()
        del outputs
        print(held - before, resident() - before)
    """
    held, kept = map(int, python(source, NORMCHECK_KEPT_MIB=64).split())
    assert held >= 300
    assert kept <= 64 + 16


def test_memory_beyond_the_default_cap_is_the_systems_to_take_and_goes_when_it_does_not_fit():
    source = """
        import re
        import normcheck
        from normcheck.suites.candidates._tensorflow import tf
        from normcheck import impl
        def mib(field):
            found = re.findall(field + r": +(\\d+)", open("/proc/self/smaps").read())
            return sum(map(int, found)) >> 10
        x = tf.tile(tf.random.normal((10, 2**10)), (2**13, 1))
        other = x[:2**11]
        impl.layer_norm(x[:99])
        before = mib("Rss")
        impl.rms_norm(x)
        print(mib("Rss") - mib("LazyFree") - before)
        normcheck.assert_layer_norm_close(impl.layer_norm(x)[-10:], x[:10], level="strict")
        impl.layer_norm(other)
        print(mib("Rss") - before)
    """
    firmly_held, left = map(int, python(source, NORMCHECK_KEPT_MIB="").split())
    assert max(firmly_held, left) < 64  # The output has 320 MiB.


def address(tensor):
    return np.asarray(memoryview(tensor)).ctypes.data


def placed(values, offset):
    """A tensor that starts so many bytes into a page."""
    flat = tf.constant(np.zeros(values.size + PAGE, values.dtype))
    start = (offset - address(flat)) % PAGE // values.itemsize
    tensor = tf.reshape(flat[start : start + values.size], values.shape)
    assert address(tensor) % PAGE == offset
    ctypes.memmove(address(tensor), values.ctypes.data, values.nbytes)
    return tensor


def forward_and_backward(dy, x, gamma, beta):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = impl.layer_norm(x, gamma, beta)
    return y, tape.gradient(y, x, dy)


@pytest.mark.parametrize("mode", [lambda function: function, tf.function], ids=["eager", "graph"])
@pytest.mark.parametrize(("shape", "rows_ahead"), [((4096, 768), 1), ((49152, 64), 8)])
def test_an_output_starts_clear_of_its_inputs_and_has_the_same_bits_there(mode, shape, rows_ahead):
    random, run = np.random.default_rng(0), mode(forward_and_backward)
    values = [random.standard_normal(s, np.float32) for s in (shape, shape, shape[1], shape[1])]
    row_bytes, results = 4 * shape[1], []
    for lines in [(4, 4, 4, 4), (63, 0, 4, 4), (4, 63, 4, 4), (4, 15, 4, 4), (31, 4, 47, 14)]:
        dy, x, gamma, beta = (placed(v, 64 * n) for v, n in zip(values, lines, strict=True))
        y, dx = run(dy, x, gamma, beta)
        for output, matrices, parameters in [(y, [x], [gamma, beta]), (dx, [x, dy], [gamma])]:
            for matrix in matrices:
                for start in (address(matrix), address(matrix) + rows_ahead * row_bytes):
                    assert (address(output) - start) % PAGE not in (0, 64, 128)
            if (period := math.gcd(row_bytes, PAGE)) >= 1024:
                assert all((address(output) - address(p)) % period != 64 for p in parameters)
        results.append((y.numpy(), dx.numpy()))
    assert all(np.array_equal(results[0], other) for other in results[1:])


@pytest.mark.parametrize("width", [64, 768, 1024])
def test_dx_starts_well_clear_of_x_wherever_gamma_is(width):
    ones = np.ones((2**20 // width + 1, width), np.float32)
    dy, x = placed(ones, 256), placed(ones, 256)
    for offset in range(0, PAGE, 64):
        _, dx = forward_and_backward(dy, x, placed(ones[0], offset), None)
        assert (address(dx) - address(x)) % PAGE > 12 * 64
