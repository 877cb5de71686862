"""The child's main loop: load the candidate, then answer requests until the parent hangs up."""

import contextlib
import ctypes
import faulthandler
import gc
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from normcheck.suites._call import Call
from normcheck.suites._host.candidate import Candidate, CandidateError
from normcheck.suites._host.misspellings import misspellings
from normcheck.suites._host.runner import Runner
from normcheck.suites._host.scope import scopes
from normcheck.suites._host.wire import Wire

_PR_SET_PDEATHSIG = 1
_PACKAGES = ("numpy", "tensorflow", "keras", "torch", "triton", "jax", "onnxruntime", "cupy")


Answer = Callable[..., Any]


def main(descriptor: int) -> None:
    serve(descriptor, _load)


def _load(spec: str, device: str) -> tuple[Candidate, Answer]:
    candidate = Candidate(spec, device)
    runner = Runner(candidate)

    def answer(call: dict[str, Any] | None = None, **options: Any) -> Any:
        return runner.call(Call(**call), **options) if call else scopes(candidate, **options)

    return candidate, answer


def serve(descriptor: int, load: Callable[..., tuple[Candidate, Answer]]) -> None:
    """`load` takes the first message, and gives the function that answers all later ones."""
    os.set_inheritable(descriptor, False)
    faulthandler.enable()
    if sys.platform == "linux":  # A hung candidate must not outlive a killed run.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    wire = Wire(socket.socket(fileno=descriptor))
    try:
        _serve(wire, load)
    except EOFError:
        os._exit(0)


def _serve(wire: Wire, load: Callable[..., tuple[Candidate, Answer]]) -> None:
    greeting = wire.receive()
    try:
        with _rare_collections():
            candidate, answer = load(**greeting)
    except CandidateError as error:
        return wire.send({"error": str(error), "traceback": ""})
    except Exception as error:
        return wire.send(_described(error))
    wire.send(_description(candidate))
    while True:
        request = wire.receive()
        try:
            reply = answer(**request)
        except Exception as error:
            reply = _described(error)
        wire.send(reply)


@contextlib.contextmanager
def _rare_collections() -> Iterator[None]:
    """Importing TensorFlow otherwise spends a quarter of its time looking for garbage."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    rare = gc.get_threshold()
    try:
        yield
    finally:
        gc.freeze()  # What an import made is there to stay, so later collections skip it.
        if gc.get_threshold() == rare:  # Else the candidate has made its own choice.
            gc.set_threshold(*usual)


def _description(candidate: Candidate) -> dict[str, Any]:
    framework = candidate.framework
    return {
        "framework": framework.module,
        "routes": candidate.routes,
        "overwrites": list(candidate.overwrites),
        "emulated": bool(getattr(candidate.module, "EMULATED", False)),
        "has_views": framework.has_views,
        "has_negative_strides": framework.has_negative_strides,
        "device_name": candidate.device_name,
        "misspellings": misspellings(vars(candidate.module)),
        "versions": {name: _version(name) for name in _PACKAGES if sys.modules.get(name)},
    }


def _version(package: str) -> str:
    return str(getattr(sys.modules[package], "__version__", "unknown"))


def _described(error: Exception) -> dict[str, Any]:
    # An interpreter, such as Triton's, wraps an error just above the kernel's own line.
    wrapped = _their_frames(error.__cause__)[:3] if error.__cause__ else []
    return {
        "error": f"{type(error).__name__}: {error}"[:2000],
        "traceback": "".join(traceback.format_list(_their_frames(error)[-3:] + wrapped)),
    }


def _their_frames(error: BaseException) -> list[traceback.FrameSummary]:
    ours = (str(Path(__file__).parent), "<frozen")
    return [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(ours)]
