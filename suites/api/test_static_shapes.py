"""Static shapes are inferred, and wrong arguments raise an error that names the cause."""

import numpy as np
import pytest

from normcheck import impl

pytestmark = pytest.mark.api("static-shapes")

norms = pytest.mark.parametrize("norm", ["layer_norm", "rms_norm"])
X = np.ones((8, 6), np.float32)


@norms
@pytest.mark.parametrize(
    "shape", [[None, 7, 6], [None, None], [6], None], ids=["3d", "2d", "1d", "any"]
)
def test_y_and_dx_keep_the_static_shape_of_x(v1, norm, shape):
    x, gamma = v1.placeholder("float32", shape), v1.placeholder("float32", [6])
    y = getattr(impl, norm)(x, gamma)
    dx, dgamma = v1.gradients(y, [x, gamma])
    assert (y.shape, dx.shape, dgamma.shape) == (x.shape, x.shape, [6])


def test_a_reduction_is_a_static_scalar(v1):
    x = v1.placeholder("float16", None)
    assert {(v.shape.rank, v.dtype.name) for v in impl.summarize(x).values()} == {
        (0, "float32"),
        (0, "int64"),
    }
    assert impl.reduce(x, "l2").shape.rank == 0


@norms
@pytest.mark.parametrize(
    "shape", [(0, 4), (1, 0, 10), (3, 0), (0,)], ids=["rows", "middle", "width", "1d"]
)
def test_empty_input_gives_empty_y_and_zero_dgamma(tf, norm, shape):
    x, gamma = tf.zeros(shape), tf.ones(shape[-1:])
    with tf.GradientTape() as tape:
        tape.watch([x, gamma])
        y = getattr(impl, norm)(x, gamma)
    dx, dgamma = tape.gradient(y, [x, gamma])
    assert y.shape == dx.shape == shape
    assert dgamma.numpy().tolist() == [0] * shape[-1]


def test_width_one_gives_beta(tf):
    assert impl.layer_norm([[3.0], [-1e30]], [2.0], [0.5]).numpy().tolist() == [[0.5], [0.5]]


WRONG = {
    "short-gamma": (
        {"gamma": X[0, :2]},
        ValueError,
        r"gamma has 2 elements, but axis -1 of x \(shape \[8, 6\]\) has 6",
    ),
    "scalar-gamma": ({"gamma": 2.0}, ValueError, r"gamma has shape \[\].*needs \[6\]"),
    "matrix-gamma": (
        {"gamma": X.T, "axis": (1, 0)},
        ValueError,
        r"gamma has shape \[6, 8\].*needs \[8, 6\]",
    ),
    "integer-gamma": ({"gamma": np.ones(6, np.int32)}, TypeError, "gamma has dtype int32"),
    "integer-x": ({"x": X.astype(np.int32)}, TypeError, "x has dtype int32"),
    "scalar-x": ({"x": 1.0}, ValueError, "axis -1 is out of range for x of rank 0"),
    "axis-range": ({"axis": 2}, ValueError, "axis 2 is out of range for x of rank 2"),
    "axis-twice": ({"axis": [1, -1]}, ValueError, "twice"),
    "axis-empty": ({"axis": []}, ValueError, "axis is empty"),
    "axis-float": ({"axis": 1.0}, TypeError, "axis must be an integer"),
    "epsilon-negative": ({"epsilon": -1e-5}, ValueError, "epsilon must be finite and not negative"),
    "epsilon-nan": ({"epsilon": np.nan}, ValueError, "epsilon must be finite"),
    "epsilon-text": ({"epsilon": "1e-5"}, TypeError, "epsilon must be a number"),
}


@norms
@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_argument_is_named(tf, norm, fault):
    arguments, kind, message = WRONG[fault]
    with pytest.raises(kind, match=message):
        getattr(impl, norm)(**{"x": X, **arguments})


def test_a_size_that_is_wrong_only_at_run_time_is_named(v1):
    x, beta = v1.placeholder("float32", [None, None]), v1.placeholder("float32", [None])
    y = impl.layer_norm(x, None, beta)
    with (
        v1.Session() as session,
        pytest.raises(v1.errors.InvalidArgumentError, match=r"beta has shape \[2\].*\[6\]"),
    ):
        session.run(y, {x: X, beta: X[0, :2]})


@pytest.mark.parametrize(
    ("shape", "message"),
    [(None, "undefined rank"), ([2, None], "undefined last dimension")],
    ids=["rank", "width"],
)
def test_the_v1_layer_needs_to_know_its_width(v1, shape, message):
    with pytest.raises(ValueError, match=message):
        impl.layer_norm_custom(v1.placeholder("float32", shape))


def test_the_v1_layer_keeps_shape_and_dtype(v1):
    assert impl.layer_norm_custom(v1.placeholder("float32", [None, 3, 5])).shape.as_list() == [
        None,
        3,
        5,
    ]
    assert impl.layer_norm_custom(X.astype(np.float64)).dtype == "float64"
