import shutil
import subprocess
import sys
import zipfile

from tests.support import ROOT, candidate, environment, python


def test_the_wheel_holds_every_source_file_and_runs_outside_the_checkout(tmp_path, monkeypatch):
    folders = ["reference", "impl", "suites", "reports", "normcheck"]
    skipped = shutil.ignore_patterns("__pycache__", "out")
    for folder in folders:
        shutil.copytree(ROOT / folder, tmp_path / "source" / folder, symlinks=True, ignore=skipped)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "source")
    wanted = {
        f"normcheck/{path.relative_to(tmp_path / 'source')}".replace(
            "normcheck/normcheck/", "normcheck/"
        )
        for folder in folders
        for path in (tmp_path / "source" / folder).rglob("*")
        if path.is_file()
    }
    monkeypatch.chdir(tmp_path / "source")
    python("from setuptools import build_meta; build_meta.build_wheel('..')", PYTHONPATH="")

    monkeypatch.chdir(tmp_path)
    (path,) = tmp_path.glob("normcheck-*-py3-none-any.whl")
    with zipfile.ZipFile(path) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == wanted
        assert b"pytest11" not in wheel.read(
            next(n for n in wheel.namelist() if "entry_points" in n)
        )
        wheel.extractall("installed")
    command = [
        sys.executable,
        "-m",
        "normcheck",
        "run",
        candidate(),
        "-k",
        "shapes/float32",
        "--jobs=1",
    ]
    subprocess.run(command, env=environment(PYTHONPATH=tmp_path / "installed"), check=True)


def test_help_imports_nothing_heavy():
    source = """
        import contextlib, sys
        from normcheck._cli import main
        with contextlib.suppress(SystemExit):
            main(["--help"])
        assert not {"numpy", "pytest", "pandas", "tensorflow"} & set(sys.modules)
    """
    assert "selftest" in python(source)
