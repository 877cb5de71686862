"""A transformer trains with our layers as with Keras', survives a kill, and explains a failure."""

import signal

import keras
import numpy as np
import pytest
import tensorflow as tf

from normcheck import impl, reference
from normcheck.suites.models import _training
from normcheck.suites.models._support import (
    assert_same_bits,
    assert_same_model,
    assert_within,
    run_python,
)


@pytest.mark.parametrize("name", ["LayerNormalization", "RMSNormalization"])
def test_our_layer_follows_keras_step_for_step(name):
    # Adam would blow the rounding noise in a gradient that is truly zero up to a full step.
    ours, theirs = (
        _training.Run(getattr(module, name), optimizer=keras.optimizers.SGD(0.03, momentum=0.9))
        for module in (impl, keras.layers)
    )
    losses = []
    for loss, wanted in zip(ours.train(12), theirs.train(12), strict=True):
        assert_same_model(loss, wanted)
        assert_same_model(*(_all_weights(run.model) for run in (ours, theirs)))
        losses.append(loss)
    assert len(losses) == 12
    assert losses[-1] < losses[0] / 2


def _all_weights(model):
    return np.concatenate([weight.ravel() for weight in model.get_weights()])


def test_a_killed_run_resumes_in_a_new_process_to_the_same_bits(tmp_path):
    steps = 3 * _training.BATCHES_PER_EPOCH + 1
    run_python("-m", _training.__name__, tmp_path, steps, 8, returncode=-signal.SIGKILL)
    assert not (tmp_path / "end.npz").exists()
    # Step 6 is in the middle of the second epoch, and two more shuffles follow.
    assert "starts at step 6" in run_python("-m", _training.__name__, tmp_path, steps)

    unbroken = _training.Run(impl.LayerNormalization)
    assert len(list(unbroken.train(steps))) == steps
    with np.load(tmp_path / "end.npz") as resumed:
        assert_same_bits(list(resumed.values()), unbroken.state())


def test_a_failure_records_the_exception_the_batch_and_each_weights_reductions():
    run = _training.Run(impl.LayerNormalization)
    context = run.context
    list(run.train(2))
    assert context.exception is None
    gamma = run.model.get_layer("mlp_norm").gamma
    gamma.assign(np.where(np.arange(_training.WIDTH) == 3, np.nan, gamma))

    with pytest.raises(tf.errors.InvalidArgumentError, match="not finite") as raised:
        list(run.train(5))

    assert context.exception is raised.value
    assert int(context.global_step) == 2
    assert_same_bits(context.current_batch, list(_training.counting_sequences())[2])
    assert list(context.reductions) == [weight.path for weight in run.model.weights]
    assert [name for name, r in context.reductions.items() if r["nan_count"]] == ["mlp_norm/gamma"]
    for weight in run.model.weights:
        for name in ("min", "max", "mean", "std", "l2"):
            expected = reference.expect_reduce(weight.numpy(), name, dtype=np.float32)
            assert_within(expected, context.reductions[weight.path][name])
