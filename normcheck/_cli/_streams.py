"""Output that nobody takes, on a closed pipe or a full disk, must not change a verdict."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any


class _Lenient:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:  # What it still holds would fail again as Python exits.
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
        return len(text)


@contextlib.contextmanager
def lenient_streams() -> Iterator[None]:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # Else a socket would get its number, and a child's output.
            nowhere = open(os.devnull, "w")  # noqa: SIM115
            os.set_inheritable(nowhere.fileno(), True)
            vars(sys).update({name: nowhere, f"__{name}__": nowhere})
        if hasattr(stream := getattr(sys, name), "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    out, error = _Lenient(sys.stdout), _Lenient(sys.stderr)
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(error):
        yield
