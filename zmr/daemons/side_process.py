"""Run the keeper or the relay beside a broker, and start it again whenever it ends.

Each is a process of its own, so that a slow disk or a busy stream never delays a heartbeat.
"""

import os
import subprocess
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from msgspec import json

from zmr import log, spawn
from zmr.net.loop import Loop
from zmr.protocol.model import Wire

_FIRST_PAUSE = 0.25  # seconds, which double for as long as it keeps ending soon
_LONGEST_PAUSE = 30.0
_UNTOLD = 10_000  # messages, beyond which the oldest are dropped


class SideProcess:
    def __init__(
        self, loop: Loop, name: str, *, first_words: list[Wire], pass_fds: Sequence[int] = ()
    ) -> None:
        """It runs `zmr.daemons.NAME`, with those descriptors as its arguments."""
        self._loop = loop
        self._name = name
        self._first_words = first_words
        self._pass_fds = pass_fds
        self._process: subprocess.Popen[bytes] | None = None
        self._untold: deque[Wire] = deque(maxlen=_UNTOLD)
        self._unfinished_line = b""
        self._started_at = 0.0
        self._pause = _FIRST_PAUSE
        self._start_at = 0.0

    def keep_running(self) -> None:
        if self._process or self._loop.now < self._start_at:
            self._write()
            return
        self._started_at = self._loop.now
        try:
            command = spawn.command(f"zmr.daemons.{self._name}", *self._pass_fds)
            process = subprocess.Popen(
                command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=self._pass_fds
            )
        except OSError as error:
            self._start_later(str(error))
            return
        assert process.stdin
        assert process.stdout
        self._process = process
        os.set_blocking(process.stdin.fileno(), False)
        output = process.stdout.fileno()
        self._loop.watch(output, lambda: self._read_log(output))
        self._untold.extendleft(reversed(self._first_words))
        self._write()

    def tell(self, message: Wire) -> None:
        """A line of its standard input. This never blocks: what doesn't fit goes later."""
        self._untold.append(message)
        self._write()

    def _write(self) -> None:
        if self._process is None or self._process.stdin is None:
            return
        with suppress(BlockingIOError, BrokenPipeError):
            while self._untold:
                # A pipe takes a line this short whole, or not at all.
                os.write(self._process.stdin.fileno(), json.encode(self._untold[0]) + b"\n")
                self._untold.popleft()

    def close(self) -> int | None:
        """Gives its exit status."""
        if (process := self._process) is None:
            return None
        assert process.stdout
        self._process = None
        self._loop.unwatch(process.stdout.fileno())
        with process:
            process.kill()
        return process.returncode

    def _read_log(self, output: int) -> None:
        data = os.read(output, 65536)
        *lines, self._unfinished_line = (self._unfinished_line + data).split(b"\n")
        for line in lines:
            with suppress(ValueError):  # Python itself may print something as it starts.
                log.pass_on(line)
        if not data:
            self._unfinished_line = b""
            self._start_later(f"exit status {self.close()}")

    def _start_later(self, reason: str) -> None:
        now = self._loop.now
        if now - self._started_at > _LONGEST_PAUSE / 10:
            self._pause = _FIRST_PAUSE
        log.write("warning", f"the {self._name} has stopped", reason=reason, restart_in=self._pause)
        self._start_at = now + self._pause
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
