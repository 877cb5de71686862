"""What is right: gold values in float64, and the error that each level allows around them."""

from normcheck.reference._expected import Expected
from normcheck.reference._names import (
    REDUCTIONS_PREFIX,
    get_reduction_tensor_name,
    reverse_reduction_tensor_name,
)
from normcheck.reference._norm_bounds import (
    expect_layer_norm,
    expect_layer_norm_grad,
    expect_rms_norm,
    expect_rms_norm_grad,
)
from normcheck.reference._norms import layer_norm, layer_norm_grad, rms_norm, rms_norm_grad
from normcheck.reference._reduction_bounds import expect_reduce
from normcheck.reference._reductions import (
    ALLOWED_NORMS,
    ALLOWED_REDUCTIONS,
    get_basic_numpy_reduction,
    get_numpy_reduction,
    reduce,
)

__all__ = [
    "ALLOWED_NORMS",
    "ALLOWED_REDUCTIONS",
    "REDUCTIONS_PREFIX",
    "Expected",
    "expect_layer_norm",
    "expect_layer_norm_grad",
    "expect_reduce",
    "expect_rms_norm",
    "expect_rms_norm_grad",
    "get_basic_numpy_reduction",
    "get_numpy_reduction",
    "get_reduction_tensor_name",
    "layer_norm",
    "layer_norm_grad",
    "reduce",
    "reverse_reduction_tensor_name",
    "rms_norm",
    "rms_norm_grad",
]
