"""At strict, a path that only large inputs take gives the same bits as any other."""

import pytest

from tests.support import candidate

LAST_BIT = """
    import os
    def layer_norm(x, *rest):
        y = right(x, *rest)
        if x.shape[-1] >= 4096 and len(x) >= 64:
            y[{rows}] = (right(x.astype("f8"), *rest) * (1 + 1e-7))[{rows}]
        return y
"""


@pytest.mark.parametrize(
    ("rows", "check", "symptom"),
    [
        ("...", "batches", "bits change with the batch"),
        ("512:", "batches", "bits change with the batch"),
        (":len(x) // int(os.getenv('OMP_NUM_THREADS', 99))", "threads", "with the thread count"),
        (":0", "batches", None),
    ],
    ids=["all rows", "the last rows", "a thread's rows", "sound"],
)
def test_a_large_input_is_compared_bit_for_bit(cli, rows, check, symptom):
    kernel = candidate(LAST_BIT.format(rows=rows))
    result = cli.run(kernel, "--level=strict", "-k", f"{check}/float16/527x8192")
    assert result.code == bool(symptom)
    assert not symptom or symptom in result.text
