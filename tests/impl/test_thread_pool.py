"""Every task of a kernel runs, however many threads share them."""

from tests.support import python

# Few tasks and many, in counts that the workers do not divide. Blocks, strips and reductions.
SOURCE = """
    import hashlib, sys
    import numpy as np
    from normcheck.suites.candidates._tensorflow import tf
    tf.config.threading.set_intra_op_parallelism_threads(int(sys.argv[1]))
    from normcheck import impl
    random = np.random.default_rng(0)
    for shape in [(90, 768), (650, 768), (4099, 768), (5, 40000), (3, 2**18 + 1)]:
        sizes = (shape, shape, shape[1], shape[1])
        dy, *sources = (tf.constant(random.standard_normal(s, np.float32)) for s in sizes)
        with tf.GradientTape() as tape:
            tape.watch(sources)
            y = impl.layer_norm(*sources)
        for result in [y, *tape.gradient(y, sources, dy), impl.reduce(dy, "std")]:
            print(hashlib.sha256(result.numpy().tobytes()).hexdigest())
"""


def test_no_bit_depends_on_the_number_of_threads():
    alone, *shared = (python(SOURCE, threads).split() for threads in (1, 3, 16))
    assert len(set(alone)) == 25
    assert shared == [alone, alone]
