"""Runs a suite with pytest, out of reach of the user's own configuration and plugins."""

import contextlib
import io
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from normcheck.suites._process import SAFE_PATH

SUITES = Path(__file__).resolve().parent


def run_suite(folder: str, arguments: Sequence[str], plugins: Sequence[Any]) -> tuple[int, str]:
    """pytest's exit code, and what it printed."""
    own = [f"--config-file={SUITES / 'suites.ini'}", f"--rootdir={SUITES}", str(SUITES / folder)]
    own += ["-p", "no:cacheprovider", "-q", "--tb=short", "--capture=no", "-rN", "--color=no"]
    own += ["-p", "no:unraisableexception"]  # Its full collections are slow beside TensorFlow.
    output = io.StringIO()
    with isolated(), contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        code = pytest.main([*own, *arguments], list(plugins))
    return int(code), output.getvalue()


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    before = dict(os.environ)
    with tempfile.TemporaryDirectory(prefix="normcheck-") as scratch:
        for name in [name for name in os.environ if name.startswith(("PYTEST_", "HYPOTHESIS_"))]:
            del os.environ[name]
        os.environ.update(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", HYPOTHESIS_STORAGE_DIRECTORY=scratch)
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        if not {"", os.getcwd()} & set(sys.path):  # Else normcheck itself may be there.
            os.environ.setdefault(*SAFE_PATH)
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(before)
