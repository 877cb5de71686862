"""ONNX Runtime's CPU kernels, each as a model of one node. It has no gradients."""

import functools
import os
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper

DEVICES = ("cpu",)

_REDUCTIONS = {
    "min": "ReduceMin",
    "max": "ReduceMax",
    "mean": "ReduceMean",
    "sum": "ReduceSum",
    "prod": "ReduceProd",
    "l1": "ReduceL1",
    "l2": "ReduceL2",
}


@functools.lru_cache(maxsize=32)
def _session(op: str, dtype: np.dtype[Any], inputs: int, **attributes: Any) -> Any:
    kind = helper.np_dtype_to_tensor_dtype(dtype)
    names = [str(index) for index in range(inputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, ["y"], **attributes)],
        op,
        [helper.make_tensor_value_info(name, kind, None) for name in names],
        [helper.make_tensor_value_info("y", kind, None)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=11)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", "0"))
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def _run(op: str, *arrays: Any, **attributes: Any) -> Any:
    given = [array for array in arrays if array is not None]
    session = _session(op, given[0].dtype, len(given), **attributes)
    return session.run(None, {str(index): array for index, array in enumerate(given)})[0]


def _scale(gamma: Any, x: Any) -> Any:
    return np.ones(x.shape[-1], x.dtype) if gamma is None else gamma


def layer_norm(x: Any, gamma: Any, beta: Any, epsilon: float) -> Any:
    return _run("LayerNormalization", x, _scale(gamma, x), beta, epsilon=float(epsilon))


def rms_norm(x: Any, gamma: Any, epsilon: float) -> Any:
    return _run("RMSNormalization", x, _scale(gamma, x), epsilon=float(epsilon))


def reduce(x: Any, name: str, abs: bool) -> Any:
    return _run(_REDUCTIONS[name], _run("Abs", x) if abs else x, keepdims=0)


def supports(case: Any) -> bool:
    dtypes = ("float16", "float32", "float64")
    offered = case.op != "reduce" or case.reduction in _REDUCTIONS
    return offered and case.dtype in dtypes and case.param_dtype == case.dtype
