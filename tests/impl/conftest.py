import pytest
import tensorflow as tf

from normcheck import impl
from normcheck.impl import _library


@pytest.fixture
def direct():
    impl.load()
    return _library.direct_norms()


@pytest.fixture
def on_both_routes(direct, monkeypatch):
    """Asserts that a function's tensors have the same bits with and without the direct call."""

    def compare(function):
        got = tf.nest.flatten(function())
        with monkeypatch.context() as patch:
            patch.setattr(_library, "_direct", None)
            wanted = tf.nest.flatten(function())
        for a, b in zip(got, wanted, strict=True):
            assert (a.dtype, a.shape, a.device) == (b.dtype, b.shape, b.device)
            assert a.numpy().tobytes() == b.numpy().tobytes()

    return compare
