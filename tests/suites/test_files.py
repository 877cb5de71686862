"""The files that users hand us: tensors, saved cases and lists of expected failures."""

import io
import json
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from normcheck.suites import _case_file, _user_inputs
from normcheck.suites._call import Call
from normcheck.suites._expected_failures import read_entries
from normcheck.suites._settings import InputError, Settings
from tests.support import candidate, noise

X = noise(3, 4)


def test_own_tensors_run_in_each_dtype_that_they_fit(cli):
    np.savez("big.npz", x=X * 1e6, gamma=noise(4), dy=X * 1e-12, epsilon=1e-3, note=1)
    result = cli.run("sound:two-pass", "--inputs", "big.npz", "-k", "layer_norm_grad/inputs")
    assert result.code == 0
    assert {case.split("/")[2] for case in result.cases("passed")} == {
        "bfloat16",
        "float32",
        "float64",
    }
    assert "these keys are not used: note" in result.text


def test_a_fault_that_only_the_users_tensor_shows_is_found(cli):
    np.savez("mine.npz", x=noise(5, 77))
    kernel = candidate("layer_norm = lambda x, *rest: right(x, *rest) + (x.shape == (5, 77))")
    assert cli.run(kernel, "--inputs", "mine.npz", "-k", "inputs/").code == 1


@pytest.mark.parametrize("is_sound", [True, False])
def test_the_column_sums_of_a_tall_tensor_are_judged_on_a_dy_that_shows_them(cli, is_sound):
    np.savez("tall.npz", x=noise(2**18, 4), gamma=noise(4), dy=noise(2**18, 4, seed=1))
    kernel = candidate(f"""
        from normcheck import reference
        def layer_norm_grad(dy, x, gamma, epsilon):
            dx, dgamma, dbeta = reference.layer_norm_grad(dy, x, gamma, epsilon)
            return dx.astype(x.dtype), dgamma, dbeta * {1 if is_sound else 0.9}
    """)
    result = cli.run(kernel, "--inputs", "tall.npz", "-k", "layer_norm_grad/inputs/float32")
    failed = [] if is_sound else ["layer_norm_grad/inputs/float32/262144x4/tall-aligned-dy"]
    assert result.cases("failed") == failed
    assert "dbeta is not judged in full: the bound on a sum of 262144 terms" in result.text


def test_that_dy_comes_with_either_dtype_of_gamma(tmp_path):
    np.savez(tmp_path / "tall.npz", x=noise(5000, 4), gamma=noise(4))
    recipes = _user_inputs.recipes(Settings(inputs=(tmp_path / "tall.npz",)))
    aligned = [r for r in recipes if "aligned-dy" in r.variant and r.dtype == "bfloat16"]
    assert {recipe.call().param_dtype for recipe in aligned} == {"bfloat16", "float32"}


def test_a_tensor_beyond_the_domain_is_not_judged_rather_than_passed(cli):
    np.savez("huge.npz", x=X * 1e30)
    result = cli.run(candidate(), "--inputs", "huge.npz", "-k", "inputs/float32 or shapes/float32")
    assert result.cases("not judged") == ["layer_norm/inputs/float32/3x4/huge"]
    assert "above 1e+15" in result.text


def claiming(path, shape):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": shape}
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("x.npy", header.getvalue())


def cut_short(path):
    np.savez(path, x=X)
    path.write_bytes(path.read_bytes()[:150])


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.write_text("x"), "not a readable .npz"),
        (cut_short, "not a readable .npz"),
        (lambda path: np.savez(path, X), "lacks the key 'x' .it has arr_0"),
        (lambda path: np.savez(path, x=np.array([{}])), "pickled objects"),
        (lambda path: np.savez(path, x=X.astype(ml_dtypes.bfloat16)), "loses bfloat16"),
        (lambda path: np.savez(path, x=X, gamma=X[0, :2]), r"gamma has shape \[2\].*needs \[4\]"),
        (lambda path: np.savez(path, x=X, epsilon=-1), "epsilon must be"),
        (lambda path: np.savez(path, x=1.0), "no row"),
        (lambda path: claiming(path, (2**20, 2**20)), "the limit is 4 GiB"),
        (lambda path: claiming(path, (2**14, 2**14)), "shorter than its shape"),
    ],
)
def test_a_bad_file_of_tensors_is_refused(tmp_path, write, message):
    write(tmp_path / "bad.npz")
    with pytest.raises(InputError, match=message):
        _user_inputs.load(tmp_path / "bad.npz")


def test_a_case_file_keeps_every_bit_and_every_option(tmp_path):
    x = np.float32([[np.nan, -0.0, 1e-40]]).astype(ml_dtypes.bfloat16)
    calls = [
        Call(
            "layer_norm_grad",
            x,
            noise(3),
            None,
            x,
            1e-12,
            layouts={"x": "misaligned"},
            in_place=True,
        ),
        Call("reduce", np.array(True), reduction="l1", abs=True, other_threads=True),
        Call("reduce", X, reduction="sum", tiles=2**30, marks=((2**32, -0.1), (0, 2.0))),
    ]
    saved = _case_file.load(_case_file.save(calls, "strict", tmp_path, "a/b"))

    def flat(call):
        return call.to_dict() | {n: (a.dtype, a.shape, a.tobytes()) for n, a in call.arrays.items()}

    assert (saved.level, list(map(flat, saved.calls))) == ("strict", list(map(flat, calls)))


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ({"format_version": 4}, "Upgrade normcheck"),
        ({"format_version": 1}, "damaged"),
        (None, "use --inputs"),
    ],
)
def test_a_bad_case_file_is_refused(tmp_path, manifest, message):
    arrays = (
        {"case": np.frombuffer(json.dumps(manifest).encode(), np.uint8)} if manifest else {"x": X}
    )
    np.savez(tmp_path / "case.npz", **arrays)
    with pytest.raises(InputError, match=message):
        _case_file.load(tmp_path / "case.npz")


@pytest.mark.parametrize(
    ("changes", "version"),
    [
        ({}, 1),
        ({"marks": ((0, 1.0),)}, 2),
        ({"layouts": {"x": "cropped"}}, 2),
        ({"layouts": {"x": "expanded"}}, 3),
        ({"usage": "grad-mode"}, 3),
    ],
)
def test_a_case_is_saved_in_the_oldest_version_that_holds_it(tmp_path, changes, version):
    path = _case_file.save([Call("reduce", X, reduction="sum", **changes)], "strict", tmp_path, "a")
    manifest = json.loads(np.load(path)["case"].tobytes())
    assert (manifest["format_version"], "marks" in manifest["calls"][0]) == (version, version > 1)


@pytest.mark.parametrize(
    "changes",
    [
        {"marks": ((-1, 1.0),)},
        {"marks": ((X.size, 1.0),)},
        {"marks": ((0.5, 1.0),)},
        {"marks": ((0, 1.0), (0, 2.0))},
        {"marks": ((0, 1.0),), "x": np.arange(3)},
        {"marks": ((0, 1.0),), "op": "rms_norm"},
    ],
)
def test_a_mark_that_has_no_place_is_refused(tmp_path, changes):
    call = Call("reduce", X, reduction="sum").but(**changes)
    with pytest.raises(InputError, match="damaged"):
        _case_file.load(_case_file.save([call], "strict", tmp_path, "a"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_patterns_are_read_as_any_system_saves_them(tmp_path, encoding, newline):
    lines = ["layer_norm/*/float16/*", "", "  # d\u00e9j\u00e0 vu", "\tmine.py: reduce\\*  # why"]
    Path(tmp_path / "list").write_bytes(newline.join(lines).encode(encoding))
    first, second = read_entries(tmp_path / "list")
    assert first.matches("any", "layer_norm/values/float16/1x3")
    assert not first.matches("any", "layer_norm/values/bfloat16/1x3")
    assert (
        second.line,
        second.matches("mine.py", "reduce/x"),
        second.matches("other.py", "reduce/x"),
    ) == (4, True, False)
