"""A worker's loop: pass events to its core, and carry out the core's commands."""

from collections.abc import Iterable
from pathlib import Path

import zmr
from zmr import log
from zmr.data.store import Store
from zmr.errors import ClusterError
from zmr.net import keys, sockets
from zmr.net.loop import Loop
from zmr.net.station import Directions, Station
from zmr.protocol import limits
from zmr.protocol.messages import Machine
from zmr.spawn import PYTHON
from zmr.worker.core import Command, Kill, Release, Start, Worker
from zmr.worker.settings import Settings
from zmr.worker.slots import Slots


class Daemon:
    def __init__(
        self, loop: Loop, directions: Directions, settings: Settings, scratch: Path
    ) -> None:
        machine = Machine(settings.name, settings.slots, tuple(settings.shares), PYTHON)
        machine.sandbox = f"{settings.sandbox}+seccomp" if settings.sandbox else "none"
        machine.version = zmr.__version__
        hello, store = keys.hello(directions.token, machine), Store(scratch)
        remote = not sockets.is_local(directions.host)
        self.core = Worker(directions.identity.id, hello, store, squeeze=remote)
        self.station = Station(loop, directions, self.core)
        self._loop = loop
        self._settings = settings
        self._joined = -1  # session
        self._warned = 0.0
        self._deferral = ""
        self._slots = Slots(loop, self.core, store, settings)

    def turn(self) -> None:
        if refusal := self.core.session.refusal:
            raise ClusterError(f"the broker refused this worker: {refusal}")
        self._follow_session()
        self._slots.look()
        self._carry_out(self.core.step(self._loop.now))
        self._loop.turn(limits.TICK / 2 if self.core.jobs else limits.TICK)

    def close(self) -> None:
        self._carry_out(self.core.leave())
        self.station.close()
        self._slots.close()

    def _follow_session(self) -> None:
        session, now = self.core.session, self._loop.now
        if session.welcome and session.id != self._joined:
            self._joined, self._settings.name = session.id, session.welcome.name
            log.write("info", "joined", name=session.welcome.name)
        if session.deferral != self._deferral:
            self._deferral = session.deferral
            log.write("warning", "not admitted yet", reason=session.deferral)
        if now - max(session.heard, self._warned) > limits.LOST / 2:
            self._warned = now + 60
            log.write("warning", "no broker answers", advice=self.station.advice())
        elif session.heard == now:
            self._warned = 0

    def _carry_out(self, commands: Iterable[Command]) -> None:
        for command in commands:
            match command:
                case Start():
                    self._slots.start(command)
                case Kill(attempt):
                    self._slots.kill(attempt)
                case Release(job, sent):
                    self._slots.release(job, sent)
                case _:
                    self.station.carry_out(command)
        self.station.flush()
