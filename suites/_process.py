"""The parent's handle on a candidate's child process: start, ask with a deadline, restart."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import normcheck
from normcheck.suites import _cores, _machine
from normcheck.suites._host.candidate import AUTODIFF, CandidateError, built_in_names
from normcheck.suites._host.wire import Wire
from normcheck.suites._ops import OPS
from normcheck.suites._usages import GRAD_MODE, TWICE, USAGES

# The child loads this very copy of normcheck, without putting its folder on the module path.
_BOOTSTRAP = """
import importlib.util, sys
sys.path[:] = [entry for entry in sys.path if entry]
spec = importlib.util.spec_from_file_location("normcheck", sys.argv[1])
sys.modules["normcheck"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["normcheck"])
main, descriptor = importlib.import_module(sys.argv[2]).main, int(sys.argv[3])
del sys.argv[1:]
main(descriptor)
"""

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
)
_LEAST_FREE_MEMORY = 2**30

SAFE_PATH = ("PYTHONSAFEPATH", "for normcheck's workers")
"""Keeps the current folder off their module path. By its value, candidates do not inherit it."""

KILLED = "was ended by SIGKILL, which the system sends when memory runs out"


class DiedError(Exception):
    """The process is gone. `kind` is "crash", "hang" or "memory"."""

    def __init__(self, kind: str, message: str, output: str = "") -> None:
        super().__init__(message)
        self.kind, self.output = kind, output


@dataclass(frozen=True)
class Description:
    framework: str
    routes: dict[str, list[str]]
    overwrites: list[str]
    emulated: bool
    has_views: bool
    has_negative_strides: bool
    device_name: str
    versions: dict[str, str]
    misspellings: dict[str, str] = field(default_factory=dict)

    def warnings(self, name: str) -> list[str]:
        return [
            f"Warning: {name} defines {own}, which normcheck does not use. Is {meant} meant?"
            for own, meant in self.misspellings.items()
        ]

    @property
    def circumstances(self) -> str:
        versions = ", ".join(" ".join(pair) for pair in self.versions.items())
        place = (
            "in an emulator, "
            if self.emulated
            else f"on {self.device_name}, " * bool(self.device_name)
        )
        return f"{place}with {versions}"

    def has_training_forward(self, gradient: str) -> bool:
        """Whether that gradient's forward pass can be other code than the forward op.

        Under a GradientTape the same function runs; PyTorch and JAX let a kernel tell.
        """
        route = self.routes.get(gradient, [gradient])[-1]
        return route != gradient and (route != AUTODIFF or self.framework != "tensorflow")

    def can_use(self, op: str, usage: str) -> bool:
        if not usage:
            return True
        if USAGES[usage].is_pytorchs and self.framework != "torch":
            return False
        if usage == TWICE and set(self.overwrites) - {"dy"}:  # The first pass may spoil them.
            return False
        if usage == GRAD_MODE:
            return self.routes.get(op) == [op] and OPS[op].outputs == ("y",)
        return self.routes.get(op) == [AUTODIFF]

    def can_express(self, layout: str) -> bool:
        return not layout or (self.has_negative_strides if layout == "reversed" else self.has_views)


@dataclass(frozen=True)
class Launch:
    """How to start a candidate's process."""

    spec: str
    device: str = "cpu"
    timeout: float = 60.0
    gpu: str | None = None
    """The one GPU that the process may see."""
    threads: int | None = None
    python: str = sys.executable
    folder: Path | None = None
    program: str = "normcheck.suites._host.serve"
    variables: Mapping[str, str] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def load_seconds(self) -> float:
        # A built-in candidate may have to build our kernels first.
        return max(10 * self.timeout, 1800 if self.spec in built_in_names() else 60)

    def environment(self) -> dict[str, str]:
        defaults = {"TF_CPP_MIN_LOG_LEVEL": "2", "KERAS_BACKEND": "tensorflow"}
        # Several processes share a GPU, so none may claim all of its memory.
        defaults |= {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        chosen = {"PYTHONUNBUFFERED": "1", **self.variables}
        if self.device == "cpu":
            chosen |= {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
        elif self.gpu is not None:
            chosen["CUDA_VISIBLE_DEVICES"] = self.gpu
        if self.folder:  # make's $(PWD) would name the folder that normcheck was started in.
            chosen["PWD"] = str(self.folder)
        if self.threads:
            chosen |= dict.fromkeys(_THREAD_VARIABLES, str(self.threads))
        inherited = dict(item for item in os.environ.items() if item != SAFE_PATH)
        return defaults | inherited | chosen


class Process:
    """Starts on first use, and again after each death."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self._child: subprocess.Popen[bytes] | None = None
        self._description: Description | None = None
        self._seconds = self._deadline = 0.0
        self._watch_memory = self._relay_progress = False

    @property
    def running(self) -> bool:
        return self._child is not None

    def begin(self) -> None:
        """Lets the candidate load in the background, until `start` waits for it."""
        if not self._child:
            launch, self._description = self.launch, None
            self._spawn()
            with contextlib.suppress(EOFError):
                self._wire.send({"spec": launch.spec, "device": launch.device, **launch.options})

    def start(self, relay_progress: bool = False) -> Description:
        """Raises CandidateError if the candidate does not load."""
        self.begin()
        if self._description:
            return self._description
        launch = self.launch
        self._relay_progress = relay_progress
        try:
            reply = self._exchange(None, launch.load_seconds)
            self._show_progress()
        except DiedError as error:
            reply = {"error": f"its process {error} while importing it", "traceback": error.output}
        finally:
            self._relay_progress = False
        if "error" in reply:
            self.stop()
            message = f"cannot load {launch.spec}: {reply['error']}\n{reply['traceback']}"
            raise CandidateError(message.strip())
        self._description = Description(**reply)
        return self._description

    def ask(self, request: Any, seconds: float, watch_memory: bool = False) -> Any:
        self.start()
        self._output_start = self._output.seek(0, os.SEEK_END)
        self._watch_memory = watch_memory
        try:
            return self._exchange(request, seconds)
        finally:
            self._watch_memory = False

    def signal(self, number: int) -> None:
        if self._child:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, number)

    def thaw(self, core: int | None) -> None:
        """Its main thread is going to run on that one of its cores."""
        if self._child:
            with _cores.left_to_main_thread(self._child.pid, core):
                self.signal(signal.SIGCONT)

    def stop(self) -> None:
        if self._child:
            self.signal(signal.SIGKILL)
            self._child.wait()
            self._socket.close()
            self._output.close()
            self._child = None

    def _spawn(self) -> None:
        launch = self.launch
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(0.05)
        self._wire = Wire(self._socket, self._on_idle)
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._output_start = 0
        arguments = [normcheck.__file__, launch.program, str(theirs.fileno())]
        with theirs:
            try:
                self._child = subprocess.Popen(
                    [launch.python, "-c", _BOOTSTRAP, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=self._output,
                    cwd=launch.folder,
                    env=launch.environment(),
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # Ctrl-C is for us, not a failure of the candidate.
                )
            except OSError as error:
                raise CandidateError(f"cannot run {launch.python}: {error.strerror}") from None
        if launch.threads:  # Many thread pools take their size from the affinity mask alone.
            _machine.confine(self._child.pid, launch.threads)

    def _exchange(self, request: Any, seconds: float) -> Any:
        self._seconds, self._deadline = seconds, time.monotonic() + seconds
        try:
            try:
                if request is not None:
                    self._wire.send(request)
                return self._wire.receive()
            except EOFError:
                raise self._crash() from None
        except BaseException:
            self.stop()
            raise

    def _on_idle(self) -> None:
        assert self._child
        self._show_progress()
        if self._child.poll() is not None:  # Its own children may be holding the socket open.
            raise EOFError
        if self._watch_memory and _machine.free_memory() < _LEAST_FREE_MEMORY:
            raise DiedError("memory", "was stopped as the machine ran out of memory")
        if time.monotonic() > self._deadline:
            raise DiedError("hang", f"timed out after {self._seconds:.3g} s", self._last_output())

    def _crash(self) -> DiedError:
        assert self._child
        try:
            code = self._child.wait(10)
        except subprocess.TimeoutExpired:
            return DiedError("crash", "stopped answering", self._last_output())
        if code == -signal.SIGKILL and self._watch_memory:
            return DiedError("memory", "was killed as the machine ran out of memory")
        if code == -signal.SIGKILL:  # A leak can cause it, so it counts against the candidate.
            return DiedError("crash", KILLED, self._last_output())
        names = {int(number): number.name for number in signal.Signals}
        how = f"crashed with {names.get(-code, -code)}" if code < 0 else f"exited with code {code}"
        return DiedError("crash", how, self._last_output())

    def _new_output(self, most: int) -> bytes:
        end = os.fstat(self._output.fileno()).st_size
        start = max(self._output_start, end - most)
        return os.pread(self._output.fileno(), end - start, start)

    def _last_output(self) -> str:
        lines = self._new_output(4000).decode(errors="replace").splitlines()
        noise = ("_host", "<string>", "Extension modules:")
        return "\n".join([x for x in lines if x and not any(n in x for n in noise)][-12:])

    def _show_progress(self) -> None:
        if self._relay_progress:
            complete, newline, _ = self._new_output(2**20).rpartition(b"\n")
            for line in complete.decode(errors="replace").splitlines():
                if line.startswith("normcheck: "):
                    with contextlib.suppress(OSError):
                        print(line, file=sys.__stderr__, flush=True)
            if b"normcheck: " in complete:
                self._output_start += len(complete + newline)
