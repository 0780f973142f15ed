"""The loop that every node runs: wait for a socket, a descriptor or a call from another thread."""

import math
import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import zmq

from zmr.protocol import limits
from zmr.protocol.commands import Clock

Socket = zmq.Socket[bytes]


class Loop:
    def __init__(self) -> None:
        self.context = zmq.Context()  # its own, so that it never meets the caller's
        self.context.max_sockets = 8192
        self.context.linger = 0
        self._poller = zmq.Poller()
        self._callbacks: dict[Any, Callable[[], object]] = {}
        self._calls: deque[Callable[[], object]] = deque()
        self._clock = Clock(time.monotonic())
        self._wake_at = math.inf
        self._woken, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        self.watch(self._woken, self._run_calls)
        self._doorman = self.context.socket(zmq.REP)
        self._doorman.bind("inproc://zeromq.zap.01")
        self.watch(self._doorman, self._name_caller)

    @property
    def now(self) -> float:
        return self._clock.now

    def watch(self, what: Socket | int, then: Callable[[], object], *, write: bool = False) -> None:
        self._callbacks[what] = then
        self._poller.register(what, zmq.POLLIN | (zmq.POLLOUT if write else 0))

    def unwatch(self, what: Socket | int) -> None:
        if self._callbacks.pop(what, None):
            self._poller.unregister(what)

    def call(self, function: Callable[[], object]) -> None:
        """Run a function on the loop's thread. Only this and `wake` are for other threads."""
        self._calls.append(function)
        self.wake()

    def wake(self) -> None:
        """End the wait of the present turn, or else of the next."""
        with suppress(BlockingIOError):
            os.write(self._waker, b"!")

    def wake_at(self, when: float) -> None:
        """The next turn waits no longer than until then."""
        self._wake_at = min(self._wake_at, when)

    def turn(self, timeout: float = limits.TICK) -> None:
        timeout = min(timeout, max(self._wake_at - self.now, 0))
        self._wake_at = math.inf
        ready = self._poller.poll(math.ceil(timeout * 1000))
        self._clock.advance(time.monotonic())
        for what, _ in ready:
            if callback := self._callbacks.get(what):
                callback()

    def close(self) -> None:
        self.context.destroy()
        os.close(self._woken)
        os.close(self._waker)

    def _run_calls(self) -> None:
        os.read(self._woken, 65536)
        for _ in range(len(self._calls)):
            self._calls.popleft()()

    def _name_caller(self) -> None:
        """Let any proven key connect, and label its frames. What it may do is judged by message."""
        with suppress(zmq.Again):
            for _ in range(32):
                asked = self._doorman.recv_multipart(zmq.NOBLOCK)
                answer = [*asked[:2], b"200", b"", asked[-1].hex().encode(), b""]
                self._doorman.send_multipart(answer)
