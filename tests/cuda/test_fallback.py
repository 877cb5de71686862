"""With a GPU but no usable nvcc, the functions warn once and keep their tensors where they are."""

import json

import pytest

from tests.cuda.support import python, script

# A graph with an explicit device stands in for the GPU: it is traced, and never run.
ON_A_GPU = """
import json, warnings
import tensorflow as tf
from normcheck import impl

tf.config.list_physical_devices = tf.config.get_visible_devices = lambda kind: ["a GPU"]

def native_ops(device):
    def function(x):
        with tf.device(device):
            return impl.layer_norm(x), impl.rms_norm(x), impl.summarize(x)
    traced = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec([2, 8]))
    return sum(op.type.startswith("Normcheck") for op in traced.graph.get_operations())

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    found = {"cpu": native_ops("CPU:0"), "early": len(caught), "gpu": native_ops("GPU:0")}
    impl.load()
try:
    import normcheck.suites.candidates.fused
except impl.BuildError as error:
    found["refusal"] = str(error)
print(json.dumps(found | {"warnings": [str(warning.message) for warning in caught]}))
"""

FAILS_TO_COMPILE = """
case "$1" in
  --*) echo V13.0.88 compute_90 ;;
  *) echo "error: unsupported GNU version" >&2; exit 1 ;;
esac
"""


@pytest.mark.parametrize("reason", ["which was not found", "unsupported GNU version"])
def test_plain_ops_stand_in_on_the_gpu_only(tmp_path, reason):
    nvcc = tmp_path / "nvcc"
    if "GNU" in reason:
        script(nvcc, FAILS_TO_COMPILE)
    done = python("-c", ON_A_GPU, CUDACXX=nvcc, NORMCHECK_CUDA_ARCHS="90")
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    (warning,) = found.pop("warnings")
    assert "no GPU kernels" in warning
    assert reason in warning
    assert reason in found.pop("refusal"), "plain ops must not be judged as the candidate fused"
    assert found == {"cpu": 3, "early": 0, "gpu": 0}
