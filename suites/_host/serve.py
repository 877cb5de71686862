"""The child's main loop: load the candidate, then answer requests until the parent hangs up."""

import ctypes
import faulthandler
import os
import signal
import socket
import sys
import traceback
from pathlib import Path
from typing import Any

from normcheck.suites._call import Call
from normcheck.suites._host.candidate import Candidate, CandidateError
from normcheck.suites._host.runner import Runner
from normcheck.suites._host.wire import Wire

_PR_SET_PDEATHSIG = 1
_PACKAGES = ("numpy", "tensorflow", "keras", "torch", "triton", "jax", "onnxruntime", "cupy")


def main(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    faulthandler.enable()
    if sys.platform == "linux":  # A hung candidate must not outlive a killed run.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    wire = Wire(socket.socket(fileno=descriptor))
    try:
        _serve(wire, **wire.receive())
    except EOFError:
        os._exit(0)


def _serve(wire: Wire, spec: str, device: str) -> None:
    try:
        candidate = Candidate(spec, device)
    except CandidateError as error:
        return wire.send({"error": str(error), "traceback": ""})
    except Exception as error:
        return wire.send(_described(error))
    wire.send(_description(candidate))
    runner = Runner(candidate)
    while True:
        request = wire.receive()
        try:
            reply = runner.call(Call(**request.pop("call")), **request)
        except Exception as error:
            reply = _described(error)
        wire.send(reply)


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
        "versions": {name: _version(name) for name in _PACKAGES if sys.modules.get(name)},
    }


def _version(package: str) -> str:
    return str(getattr(sys.modules[package], "__version__", "unknown"))


def _described(error: Exception) -> dict[str, Any]:
    here = str(Path(__file__).parent)
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [f for f in frames if not f.filename.startswith((here, "<frozen"))]
    return {
        "error": f"{type(error).__name__}: {error}"[:2000],
        "traceback": "".join(traceback.format_list(theirs[-3:])),
    }
