"""`fused`, which benchmarks time inside tf.function instead of eagerly."""

import functools

from normcheck.suites.candidates._tensorflow import tf
from normcheck.suites.candidates.fused import *  # noqa: F403

COMPILE = functools.partial(tf.function, autograph=False)
