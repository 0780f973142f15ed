"""The worker's end of one task process: its channel, its cursor and what it prints."""

import os
import socket
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from zmr.engine import cursor
from zmr.net.loop import Loop
from zmr.process.fork_client import ForkServer
from zmr.protocol import limits
from zmr.protocol.messages import LOG
from zmr.protocol.model import Wire
from zmr.protocol.tasks import LENGTH, CursorReading, Logged, SetTime, TaskResult, framed

_decode = msgspec.msgpack.Decoder(TaskResult | Logged | SetTime).decode


def _page() -> int:
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("cursor")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, cursor.SIZE)
    return descriptor


def _set_time(request: SetTime, *, within: Path) -> None:
    """By a descriptor, so that the task can't swap in a link between the check and the change."""
    with suppress(OSError, ValueError):
        descriptor = os.open(request.path, os.O_PATH)
        try:
            file = Path(f"/proc/self/fd/{descriptor}")
            if file.readlink().is_relative_to(within.parent.resolve() / within.name):
                os.utime(file, ns=(request.nanoseconds, request.nanoseconds))
        finally:
            os.close(descriptor)


class Process:
    """Nothing here waits for the process, or believes what it sends."""

    def __init__(
        self,
        loop: Loop,
        number: int,
        server: ForkServer,
        on_done: Callable[["Process", TaskResult | None], None],
        on_print: Callable[["Process", int, str], None],
    ) -> None:
        self.number = number
        self.server = server
        self.pid = 0
        self.job = ""
        self.scratch = Path()  # its job's
        self.shares: dict[str, str] | None = {}  # that it was confined with, if still good
        self.idle_since = loop.now
        self.attempt: int | None = None
        self.doomed = False
        self._loop = loop
        self._on_done = on_done
        self._on_print = on_print
        self._channel, theirs = socket.socketpair()
        self._page = _page()
        self._inbound = bytearray()
        self._outbound = bytearray()
        self._writing = False
        out, their_out = os.pipe()
        err, their_err = os.pipe()
        self._pipes = {1: out, 2: err}
        self._lines = {1: b"", 2: b""}
        server.fork(number, [theirs.fileno(), self._page, their_out, their_err])
        theirs.close()
        os.close(their_out)
        os.close(their_err)
        self._channel.setblocking(False)
        loop.watch(self._channel.fileno(), self._exchange)
        for stream, pipe in self._pipes.items():
            os.set_blocking(pipe, False)
            loop.watch(pipe, partial(self._read_prints, stream))

    def send(self, message: Wire) -> None:
        self._outbound += framed(message)
        self._write()

    def reading(self) -> CursorReading:
        return cursor.read(self._page)

    def memory(self) -> int:
        """Without the files that it has mapped, which others share."""
        import psutil

        with suppress(psutil.Error):
            sizes = psutil.Process(self.pid).memory_info()
            return sizes.rss - getattr(sizes, "shared", 0)
        return 0

    def last_words(self) -> None:
        self._exchange()
        self._flush_prints()

    def close(self) -> None:
        for descriptor in (self._channel.detach(), self._page, *self._pipes.values()):
            self._loop.unwatch(descriptor)
            os.close(descriptor)

    def _write(self) -> None:
        try:
            del self._outbound[: self._channel.send(self._outbound)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._outbound.clear()
        if self._writing != bool(self._outbound):
            self._writing = not self._writing
            self._loop.watch(self._channel.fileno(), self._exchange, write=self._writing)

    def _exchange(self) -> None:
        if self._outbound:
            self._write()
        try:
            data = self._channel.recv(64 * limits.KB)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        if not data:
            self._loop.unwatch(self._channel.fileno())
            return
        self._inbound += data
        while len(self._inbound) >= LENGTH.size:
            [size] = LENGTH.unpack_from(self._inbound)
            if size <= limits.MAX_MESSAGE // 2 and len(self._inbound) < LENGTH.size + size:
                return
            message = None
            with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
                message = _decode(self._inbound[LENGTH.size : LENGTH.size + size])
            del self._inbound[: LENGTH.size + size if message else None]
            if isinstance(message, Logged):
                self._on_print(self, LOG, message.text)
            elif isinstance(message, SetTime):
                _set_time(message, within=self.scratch)
                self.send(message)
            else:
                self._flush_prints()
                self._on_done(self, message)

    def _read_prints(self, stream: int, *, partial_line: bool = False) -> None:
        try:
            if not (data := os.read(self._pipes[stream], 64 * limits.KB)):
                self._loop.unwatch(self._pipes[stream])
        except BlockingIOError:
            data = b""
        data = self._lines[stream] + data
        end = len(data) if partial_line or len(data) > 64 * limits.KB else data.rfind(b"\n") + 1
        self._lines[stream] = data[end:]
        if end:
            self._on_print(self, stream, data[:end].decode(errors="backslashreplace"))

    def _flush_prints(self) -> None:
        for stream in self._pipes:
            self._read_prints(stream, partial_line=True)
