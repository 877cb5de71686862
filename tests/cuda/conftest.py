import os

import pytest

from normcheck.impl import _cuda_toolchain
from normcheck.impl._cuda_emulator import EmulatedLaunchers


@pytest.fixture
def emulated():
    launchers = EmulatedLaunchers()
    launchers.configure()
    yield launchers
    launchers.configure()


@pytest.fixture(scope="session")
def nvcc():
    if found := _cuda_toolchain.installed_nvccs():
        return found[0]
    if os.environ.get("NORMCHECK_REQUIRE_NVCC"):
        pytest.fail("NORMCHECK_REQUIRE_NVCC is set, but no nvcc was found")
    pytest.skip("no nvcc was found")


@pytest.fixture(scope="session")
def scratch_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def own_cache(scratch_cache, monkeypatch):
    """Keeps deliberately faulty builds out of the user's cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(scratch_cache))
