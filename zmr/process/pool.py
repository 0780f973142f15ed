"""Carry out `StartTask`, `KillTask` and `ReleaseJob` with processes, each for one job."""

import os
import signal
import stat
import threading
from contextlib import suppress
from itertools import count
from pathlib import Path

from zmr import home
from zmr.core.worker import StartTask, Worker
from zmr.data import memory
from zmr.engine import layout
from zmr.errors import Error
from zmr.net.loop import Loop
from zmr.process.build import Environment
from zmr.process.environments import Environments
from zmr.process.fork_client import ForkServer
from zmr.process.guard import Guard
from zmr.process.handle import Process
from zmr.process.record import OwnersRecord
from zmr.process.sandbox import readable_paths
from zmr.process.settings import Settings
from zmr.process.shares import Shares, Unmounted
from zmr.protocol import limits
from zmr.protocol.model import Assignment, Cause, Fault, FileRange, LocalBlob, Tally, TaskKind
from zmr.protocol.tasks import ForkNote, ProcessSetup, TaskOrder, TaskResult
from zmr.store.blob_store import BlobStore


class ProcessPool:
    def __init__(self, loop: Loop, worker: Worker, store: BlobStore, settings: Settings) -> None:
        self._loop = loop
        self._worker = worker
        self._store = store
        self._settings = settings
        self._processes: dict[int, Process] = {}
        self._numbers = count()
        self._released: set[str] = set()  # jobs whose folders go when their processes have
        self._looked = self._used = self._noted_disks = 0.0
        self._environments = Environments(settings.environments, settings.disk, loop.call)
        self._guard = Guard(settings, store, self._environments)
        self._record = OwnersRecord(settings)
        self._shares = Shares(settings.shares, settings.mounts)
        self._folders: dict[str, dict[str, str]] = {}  # where each job found its shares
        self._fork_server = self._new_fork_server()
        self._add_spares(settings.slots)

    def start(self, command: StartTask) -> None:
        order = command.order

        def begin(environment: Environment | Error) -> None:
            if order.attempt not in self._worker.attempts:  # it was stopped during the build
                return
            if isinstance(environment, Error):
                self._fail(order.attempt, Fault(Cause.UNFIT, str(environment)))
            else:
                process = self._process_for(order, environment)
                process.attempt, self._used = order.attempt, self._loop.now
                work = TaskOrder(
                    order.attempt, order.task, command.program, command.inputs, order.reducers
                )
                work.careful, work.skips, work.skip = order.careful, order.spec.skips, order.skip
                work.counts, work.crashed = order.counts, order.crashed
                process.send(work)

        self._record.began(order)
        if fault := self._find_shares(order):
            self._fail(order.attempt, fault)
        else:
            self._environments.provide(order.job, order.spec, begin)

    def _find_shares(self, order: Assignment) -> Fault | None:
        """A job keeps the folders that it first found, even if a link is pointed elsewhere."""
        if order.job in self._folders:
            return None
        try:
            self._folders[order.job] = self._shares.folders(order.spec.shares)
        except (Unmounted, ValueError) as error:
            # Any other task can run without them, and a map that needs one says so itself.
            cause = Cause.ABSENT if isinstance(error, Unmounted) else Cause.UNFIT
            return Fault(cause, str(error)) if order.task.kind is TaskKind.SURVEY else None
        return None

    def kill(self, attempt: int) -> None:
        for process in self._processes.values():
            if process.attempt == attempt:
                self._doom(process)

    def release(self, job: str, sent: int) -> None:
        self._record.ended(job, sent)
        self._environments.release(job)
        self._folders.pop(job, None)
        self._released.add(job)
        for process in (theirs := [p for p in self._processes.values() if p.job == job]):
            self._doom(process)
        self._add_spares(len(theirs))
        self._sweep()

    def look(self) -> None:
        """Read the cursors, a few times a second."""
        if (now := self._loop.now) - self._looked < limits.TICK / 3:
            return
        self._looked = now
        for process in list(self._processes.values()):
            if process.attempt is not None:
                self._worker.look(process.attempt, process.reading(), now)
            elif not process.job and now - self._used > limits.LOST and not process.doomed:
                self._doom(process)
                memory.trim(0)
        if now - self._noted_disks > limits.LOST:
            self._noted_disks = now
            self._shares.note_disks()
        if self._settings.memory and self._store.shelves:
            self._enforce(now)

    def _enforce(self, now: float) -> None:
        serving = [p for p in self._processes.values() if p.job and not p.doomed]
        for process, why in self._guard.greedy(serving):
            if process.attempt is not None:
                self._fail(process.attempt, process.reading().fault(Cause.LIMIT, why))
            self._doom(process)
        if hoard := self._guard.hoarder(serving, now):
            job, why = hoard
            for process in (process for process in serving if process.job == job):
                if process.attempt is not None:
                    self._fail(process.attempt, Fault(Cause.UNFIT, why))
                self._doom(process)
            self._discard(layout.scratch(self._folder(job)))

    def close(self) -> None:
        self._fork_server.close()
        while self._processes:
            self._processes.popitem()[1].close()

    def _process_for(self, order: Assignment, environment: Environment) -> Process:
        folders = self._folders.get(order.job, {})
        idle = [p for p in self._processes.values() if p.attempt is None and not p.doomed]
        for process in idle:
            if process.job == order.job and process.shares == folders:
                return process
        if len(bound := [p for p in idle if p.job]) > self._settings.slots:
            self._doom(bound[0])
        process = next((p for p in idle if not p.job), None) or self._fork()
        process.job, settings = order.job, self._settings
        self._released.discard(order.job)
        process.shares = folders
        process.scratch = layout.scratch(self._folder(order.job))
        shares = {name: os.fsencode(path) for name, path in folders.items()}
        folder = os.fsencode(self._folder(order.job))
        setup = ProcessSetup(folder, settings.name, settings.slots, shares, settings.budget)
        setup.memory, setup.disk, setup.sandbox = settings.memory, settings.disk, settings.sandbox
        setup.packages, setup.python = map(os.fsencode, (environment.packages, environment.python))
        needed = [
            environment.packages,
            *(readable_paths.installation(environment.prefix) if setup.python else ()),
        ]
        setup.readable = list(map(os.fsencode, filter(None, needed)))
        process.send(setup)
        return process

    def _folder(self, job: str) -> Path:
        return self._store.root / job

    def _fork(self) -> Process:
        number = next(self._numbers)
        process = Process(self._loop, number, self._fork_server.fork, self._on_done, self._on_print)
        self._processes[number] = process
        return process

    def _add_spares(self, wanted: int) -> None:
        """Processes forked ahead of the next job, which may well come soon."""
        spares = sum(not p.job and not p.doomed for p in self._processes.values())
        for _ in range(min(wanted, self._settings.slots - spares)):
            self._fork()
        self._used = self._loop.now

    def _doom(self, process: Process) -> None:
        if not process.doomed:
            self._fork_server.kill(process.number)
        process.doomed, process.attempt = True, None

    def _fail(self, attempt: int, fault: Fault) -> None:
        self._worker.end(attempt, TaskResult([], Tally(), fault), self._loop.now)

    def _on_print(self, process: Process, stream: int, text: str) -> None:
        self._worker.printed(process.job, stream, text, self._loop.now)

    def _on_done(self, process: Process, done: TaskResult | None) -> None:
        if (attempt := process.attempt) is None:
            return
        process.attempt = None
        try:
            if done is None:
                raise ValueError("it sent its worker nonsense")
            done.outputs = self._collect(process.job, attempt, done.outputs)
        except (OSError, ValueError) as error:
            self._doom(process)
            self._fail(attempt, Fault(Cause.DIED, f"the task's output was lost: {error}"))
            return
        if done.fault:
            self._doom(process)  # who knows what state the failure left it in
        self._worker.end(attempt, done, self._loop.now)

    def _collect(self, job: str, attempt: int, outputs: list[LocalBlob]) -> list[LocalBlob]:
        """Move an output out of the task's reach. Whatever path the task named is ignored."""
        if all(isinstance(extent, bytes) for held in outputs for extent in held.extents):
            return outputs
        path = os.fsencode(home.private(self._store.folder(job)) / str(attempt))
        os.rename(layout.output(self._folder(job), attempt), path)
        if not stat.S_ISREG(os.lstat(path).st_mode):
            raise ValueError("it is not a plain file")
        return [
            LocalBlob(
                blob, [e if isinstance(e, bytes) else FileRange(path, *e[1:]) for e in extents]
            )
            for blob, extents in outputs
        ]

    def _on_note(self, note: ForkNote, number: int, value: int) -> None:
        process = self._processes[number]
        if note is ForkNote.STARTED:
            process.pid = value
            return
        process.doomed = True
        process.last_words()
        if process.attempt is not None:
            if self._settings.sandbox == "bubblewrap" and value > 128:
                value = 128 - value  # it reports a signal as a shell would
            self._fail(process.attempt, process.reading().fault(Cause.DIED, _obituary(value)))
        self._processes.pop(number).close()
        self._sweep()

    def _new_fork_server(self) -> ForkServer:
        return ForkServer(self._loop, self._settings, self._on_note, self._on_fork_server_death)

    def _on_fork_server_death(self) -> None:
        self._fork_server.close()
        for process in list(self._processes.values()):
            if process.pid:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            self._on_note(ForkNote.ENDED, process.number, -signal.SIGKILL)
        self._fork_server = self._new_fork_server()

    def _sweep(self) -> None:
        for job in self._released - {process.job for process in self._processes.values()}:
            self._released.remove(job)
            self._discard(self._folder(job))

    def _discard(self, folder: Path) -> None:
        """On a thread, since deleting gigabytes takes long enough to miss a heartbeat."""
        with suppress(FileNotFoundError):
            litter = folder.rename(self._folder(f"litter-{next(self._numbers)}"))
            threading.Thread(target=home.remove, args=[litter]).start()
        if self._settings.memory:
            self._guard.forget()


def _obituary(status: int) -> str:
    if status >= 0:
        return f"the task's process exited with status {status}"
    name = signal.Signals(-status).name if -status in set(signal.Signals) else f"signal {-status}"
    hint = "; it may have run out of memory" if -status == signal.SIGKILL else ""
    return f"the task's process was killed by {name} ({signal.strsignal(-status)}){hint}"
