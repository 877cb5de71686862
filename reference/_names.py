"""The names under which reductions of a tensor are saved, as SageMaker Debugger forms them."""

import re

from normcheck.reference._reductions import check_name

REDUCTIONS_PREFIX = "smdebug/reductions/"


def get_reduction_tensor_name(
    tensorname: str, reduction_name: str, abs: bool, remove_colon_index: bool = True
) -> str:
    """For example, `smdebug/reductions/abs_max/dense/kernel` for `dense/kernel:0`."""
    check_name(reduction_name)
    if not isinstance(tensorname, str):
        raise TypeError(f"tensorname must be a string, not {type(tensorname).__name__}")
    if remove_colon_index:
        tensorname = re.sub(r":[0-9]+\Z", "", tensorname)
    return f"{REDUCTIONS_PREFIX}{'abs_' if abs else ''}{reduction_name}/{tensorname}"


def reverse_reduction_tensor_name(name: str) -> tuple[str, str, bool]:
    """The tensor's name, the reduction's name and `abs` that `name` was made from."""
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, not {type(name).__name__}")
    reduction, slash, tensor = name.removeprefix(REDUCTIONS_PREFIX).partition("/")
    if not name.startswith(REDUCTIONS_PREFIX) or not slash:
        raise ValueError(f"{name!r} is not of the form {REDUCTIONS_PREFIX}[abs_]REDUCTION/TENSOR")
    check_name(reduction.removeprefix("abs_"))
    return tensor, reduction.removeprefix("abs_"), reduction.startswith("abs_")
