"""A worker's loop: pass events to its core, and carry out the core's commands."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from zmr import log
from zmr.core.worker.commands import (
    ClearJob,
    HeardOf,
    JobArrived,
    KillTask,
    RecordRound,
    ReleaseJob,
    ResetTasks,
    RewriteJournal,
    StartTask,
    SuspendJob,
    WriteJournal,
)
from zmr.core.worker.worker import Worker, WorkerCommand
from zmr.errors import ClusterError
from zmr.net import keys, sockets
from zmr.net.loop import Loop
from zmr.net.node_sockets import ConnectionConfig, NodeSockets
from zmr.process.pool import ProcessPool
from zmr.process.record import OwnersRecord
from zmr.process.settings import Settings
from zmr.protocol import limits
from zmr.protocol.commands import Log, Redial, SendToBroker, SendToPeer
from zmr.protocol.messages import Machine
from zmr.protocol.model import JobId
from zmr.spawn import PYTHON
from zmr.store.blob_store import BlobStore
from zmr.store.journals import Journals

_WARN_AGAIN = 60.0  # seconds


class WorkerDaemon:
    def __init__(
        self, loop: Loop, connection: ConnectionConfig, settings: Settings, scratch: Path
    ) -> None:
        machine = Machine(
            name=settings.name,
            slots=settings.slots,
            shares=tuple(settings.shares),
            python=PYTHON,
            sandbox=f"{settings.sandbox}+seccomp" if settings.sandbox else "none",
            labels=settings.labels,
        )
        store = BlobStore(scratch)
        self.core = Worker(
            connection.identity.id,
            keys.hello(connection.token, machine),
            store,
            compress=not sockets.is_local(connection.host),
        )
        self.core.transfers.shares_disk = sockets.is_local(connection.host)
        self._loop = loop
        self._settings = settings
        self._joined_session = -1
        self._warn_at = 0.0
        self._record = OwnersRecord(settings)
        self._journals = Journals(store)
        self._pool = ProcessPool(loop, store, settings)
        for job, journal in self._journals.recover().items():
            self.core.restore(journal, loop.now, silence=self._journals.silence(job))
        self.sockets = NodeSockets(loop, connection, self.core)

    def turn(self) -> None:
        if refusal := self.core.session.refusal:
            raise ClusterError(f"the broker refused this worker: {refusal}")
        self._follow_session()
        self._pool.look()
        self._step()
        while self._pool.events:  # A task may fail as soon as it is started.
            self._step()
        is_busy = self.core.jobs or self.core.slots.attempts
        self._loop.turn(limits.TICK / 2 if is_busy else limits.TICK)

    def close(self) -> None:
        self._step()  # A task that has just finished belongs in the journal.
        self._carry_out(self.core.leave())
        self.sockets.close()
        self._pool.close()
        self._journals.close()

    def _step(self) -> None:
        while self._pool.events:
            self.core.notice(self._pool.events.popleft(), self._loop.now)
        self._carry_out(self.core.step(self._loop.now))

    def _follow_session(self) -> None:
        session = self.core.session
        now = self._loop.now
        if session.welcome and session.id != self._joined_session:
            self._joined_session = session.id
            log.write("info", "joined", name=session.welcome.name)
        if not session.is_silent_for(limits.BROKER_PATIENCE, now):
            self._warn_at = 0
        elif now >= self._warn_at:
            self._warn_at = now + _WARN_AGAIN
            log.write("warning", "no broker answers", advice=self.sockets.advice())

    def _carry_out(self, commands: Iterable[WorkerCommand]) -> None:
        for command in commands:
            match command:
                case SendToBroker() | SendToPeer() | Redial() | Log():
                    self.sockets.carry_out(command)
                case StartTask():
                    self._pool.start(command)
                case KillTask(attempt):
                    self._pool.kill(attempt)
                case JobArrived(order):
                    self._record.began(order)
                    self._pool.keep(order.job)
                case WriteJournal(job, entry):
                    with _despite_the_disk(job):
                        self._journals.write(job, entry)
                case RewriteJournal(job, entries):
                    # The files go first, since the new journal may need their room.
                    self._pool.discard(job, self._journals.unneeded(job, entries))
                    with _despite_the_disk(job):
                        self._journals.rewrite(job, entries)
                case HeardOf(job):
                    self._journals.note_heard(job)
                case RecordRound(job, event, facts):
                    self._record.note(job, event, facts)
                case ResetTasks(job, keep_folder):
                    self._pool.reset(job, keep_folder=keep_folder)
                case ClearJob(job):
                    self._pool.clear(job)
                case SuspendJob(job, bytes_sent):
                    self._record.ended(job, bytes_sent)
                case ReleaseJob(job, bytes_sent):
                    self._record.ended(job, bytes_sent)
                    self._journals.remove(job)
                    self._pool.release(job)
        self.sockets.flush()


@contextmanager
def _despite_the_disk(job: JobId) -> Iterator[None]:
    """A part can go on without its journal, for as long as the car has power."""
    try:
        yield
    except OSError as error:
        log.write("error", "can't add to a part's journal", job=job, error=str(error))
