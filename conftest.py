import gc
from collections.abc import Iterator

import pytest

from normcheck.suites._draws import without_local_constants

pytest_plugins = ["normcheck.suites.plugin"]


def pytest_collection_finish() -> None:
    gc.freeze()  # Else every full collection walks through all of TensorFlow.


@pytest.fixture(scope="session", autouse=True)
def _same_examples_in_every_worker() -> Iterator[None]:
    with without_local_constants():
        yield
