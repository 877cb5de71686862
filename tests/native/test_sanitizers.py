"""The CPU kernels under AddressSanitizer and UBSan, for this CPU and for a second SIMD target."""

import platform
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from normcheck.impl._build import _KERNEL_FLAGS, KERNELS, _highway
from normcheck.impl._toolchain import find_compiler

SECOND_TARGET = {
    "x86_64": "-march=x86-64-v2",
    "aarch64": "-march=armv8-a -DHWY_COMPILE_ONLY_EMU128",
}[platform.machine()]


@pytest.mark.parametrize("target", ["", SECOND_TARGET], ids=["native", "second"])
def test_no_kernel_strays_or_does_anything_undefined(target, tmp_path, monkeypatch):
    monkeypatch.setenv("NORMCHECK_CXXFLAGS", target)
    compiler = find_compiler()
    command = [
        *compiler.command,
        *compiler.flags,
        *_KERNEL_FLAGS,
        "-O1",
        "-pthread",
        f"-I{KERNELS}",
        f"-I{_highway()}",
    ]
    command += ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]

    def compiled(source):
        subprocess.run([*command, "-c", source, "-o", tmp_path / f"{source.stem}.o"], check=True)
        return tmp_path / f"{source.stem}.o"

    with ThreadPoolExecutor(2) as pool:
        objects = list(
            pool.map(
                compiled, [*KERNELS.glob("cpu/*.cc"), Path(__file__).with_name("drive_kernels.cc")]
            )
        )
    subprocess.run([*command, *objects, "-o", tmp_path / "drive"], check=True)
    done = subprocess.run([tmp_path / "drive"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "inputs driven" in done.stdout


def test_the_second_target_meets_strict(cli, monkeypatch):
    first = find_compiler()
    monkeypatch.setenv("NORMCHECK_CXXFLAGS", SECOND_TARGET)
    assert find_compiler().macros != first.macros
    result = cli("run", "fused", "--level=strict")
    assert result.code == 0, result.text
