"""A worker's loop: pass events to its core, and carry out the core's commands."""

from collections.abc import Iterable
from pathlib import Path

from zmr import log
from zmr.core.worker import Command, KillTask, ReleaseJob, StartTask, Worker
from zmr.errors import ClusterError
from zmr.net import keys, sockets
from zmr.net.loop import Loop
from zmr.net.node_sockets import ConnectionConfig, NodeSockets
from zmr.process.pool import ProcessPool
from zmr.process.settings import Settings
from zmr.protocol import limits
from zmr.protocol.messages import Machine
from zmr.spawn import PYTHON
from zmr.store.blob_store import BlobStore
from zmr.version import __version__


class WorkerDaemon:
    def __init__(
        self, loop: Loop, connection: ConnectionConfig, settings: Settings, scratch: Path
    ) -> None:
        machine = Machine(settings.name, settings.slots, tuple(settings.shares), PYTHON)
        machine.sandbox = f"{settings.sandbox}+seccomp" if settings.sandbox else "none"
        machine.version = __version__
        hello, store = keys.hello(connection.token, machine), BlobStore(scratch)
        remote = not sockets.is_local(connection.host)
        self.core = Worker(connection.identity.id, hello, store, compress=remote)
        self.node_sockets = NodeSockets(loop, connection, self.core)
        self._loop = loop
        self._settings = settings
        self._joined = -1  # session
        self._warned = 0.0
        self._deferral = ""
        self._slots = ProcessPool(loop, self.core, store, settings)

    def turn(self) -> None:
        if refusal := self.core.session.refusal:
            raise ClusterError(f"the broker refused this worker: {refusal}")
        self._follow_session()
        self._slots.look()
        self._carry_out(self.core.step(self._loop.now))
        self._loop.turn(limits.TICK / 2 if self.core.jobs else limits.TICK)

    def close(self) -> None:
        self._carry_out(self.core.leave())
        self.node_sockets.close()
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
            log.write("warning", "no broker answers", advice=self.node_sockets.advice())
        elif session.heard == now:
            self._warned = 0

    def _carry_out(self, commands: Iterable[Command]) -> None:
        for command in commands:
            match command:
                case StartTask():
                    self._slots.start(command)
                case KillTask(attempt):
                    self._slots.kill(attempt)
                case ReleaseJob(job, sent):
                    self._slots.release(job, sent)
                case _:
                    self.node_sockets.carry_out(command)
        self.node_sockets.flush()
