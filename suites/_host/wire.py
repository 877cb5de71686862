"""Messages between normcheck and its own child process, which may run another Python."""

import io
import pickle
import socket
import struct
from collections.abc import Callable
from typing import Any

import ml_dtypes  # noqa: F401  Teaches numpy the name "bfloat16".
import numpy as np

_LENGTH = struct.Struct("<Q")


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> Any:
        # numpy's own pickles do not load in every other version of numpy.
        if isinstance(value, np.ndarray):
            return value.dtype.name, value.shape, value.tobytes()
        return None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, parts: Any) -> Any:
        dtype, shape, data = parts
        return np.frombuffer(data, dtype).reshape(shape)


class Wire:
    """`on_idle` is called whenever the socket times out, and may raise to give up."""

    def __init__(
        self, connection: socket.socket, on_idle: Callable[[], None] = lambda: None
    ) -> None:
        self._socket, self._on_idle = connection, on_idle

    def send(self, message: Any) -> None:
        buffer = io.BytesIO(bytes(_LENGTH.size))
        buffer.seek(_LENGTH.size)
        _Pickler(buffer, protocol=4).dump(message)
        data = buffer.getbuffer()
        _LENGTH.pack_into(data, 0, len(data) - _LENGTH.size)
        self._transfer(self._socket.send, data)

    def receive(self) -> Any:
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        return _Unpickler(io.BytesIO(self._read(length))).load()

    def _read(self, length: int) -> bytearray:
        data = bytearray(length)
        self._transfer(self._socket.recv_into, memoryview(data))
        return data

    def _transfer(self, step: Callable[[memoryview], int], data: memoryview) -> None:
        while data:
            try:
                done = step(data)
            except TimeoutError:
                self._on_idle()
                continue
            except ConnectionError:
                done = 0
            if not done:
                raise EOFError
            data = data[done:]
