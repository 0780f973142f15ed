"""Run the keeper beside a broker, and start it again whenever it ends.

It is a process of its own so that a slow disk never delays the answer to a heartbeat.
"""

import os
import subprocess
from contextlib import suppress

from msgspec import msgpack

from zmr import log, spawn
from zmr.net.keys import Keys
from zmr.net.loop import Loop
from zmr.protocol.model import Address, Wire

_FIRST_PAUSE = 0.25  # seconds, which double for as long as it keeps ending soon
_LONGEST_PAUSE = 30.0


class KeeperPlan(Wire, kw_only=True):
    keys: Keys
    broker_key: str
    broker: Address
    folder: bytes
    disk: int | None


class KeeperProcess:
    def __init__(self, loop: Loop, plan: KeeperPlan) -> None:
        self._loop = loop
        self._plan = plan
        self._process: subprocess.Popen[bytes] | None = None
        self._unfinished_line = b""
        self._started_at = 0.0
        self._pause = _FIRST_PAUSE
        self._start_at = 0.0

    def keep_running(self) -> None:
        if self._process or self._loop.now < self._start_at:
            return
        self._started_at = self._loop.now
        try:
            command = spawn.command("zmr.daemons.keeper")
            process = subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        except OSError as error:
            self._start_later(str(error))
            return
        assert process.stdin
        assert process.stdout
        self._process = process
        with suppress(BrokenPipeError):
            process.stdin.write(f"{msgpack.encode(self._plan).hex()}\n".encode())
        output = process.stdout.fileno()
        self._loop.watch(output, lambda: self._read_log(output))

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
        log.write("warning", "the keeper has stopped", reason=reason, restart_in=self._pause)
        self._start_at = now + self._pause
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
