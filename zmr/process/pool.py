"""Run a worker's tasks in processes, and list in `events` what becomes of them.

A process is forked as a *spare*, is then bound to one job for good, and runs that job's tasks one
at a time. It is *doomed* from when it is told to die until the fork server says that it has.
"""

import os
import signal
import stat
from collections import deque
from contextlib import suppress
from functools import partial
from itertools import count
from operator import attrgetter
from pathlib import Path

from zmr import home
from zmr.core.worker.commands import PoolEvent, StartTask, TaskEnded, TaskMoved, TaskPrinted
from zmr.data import memory
from zmr.engine import layout
from zmr.errors import Error
from zmr.net.loop import Loop
from zmr.process.build import Environment
from zmr.process.environments import Environments
from zmr.process.fork_client import ForkServer
from zmr.process.fork_servers import ForkServers
from zmr.process.guard import Guard
from zmr.process.handle import Process
from zmr.process.job_folders import JobFolders
from zmr.process.sandbox import readable_paths
from zmr.process.settings import Settings
from zmr.process.shares import Shares, Unmounted
from zmr.protocol import limits
from zmr.protocol.model import Assignment, Cause, Fault, JobId, LocalBlob, TaskKind
from zmr.protocol.tasks import ForkNote, ProcessSetup, TaskOrder, TaskResult
from zmr.store import blobs
from zmr.store.blob_store import BlobStore

_LOOK_EVERY = limits.TICK / 3
_SPARES_KEPT = 10.0  # seconds
_BOUND_KEPT = 60.0  # A job that waits for a car shouldn't hold memory on the others.
_MOST_IDLE = 32  # processes of jobs, beyond one for each slot
_NOTE_DISKS_EVERY = 10.0
_ENFORCE_IDLE_EVERY = 60.0  # while no job has a process, as between a detached job's rounds


class ProcessPool:
    def __init__(self, loop: Loop, store: BlobStore, settings: Settings) -> None:
        self.events: deque[PoolEvent] = deque()  # for the worker's loop to empty
        self._loop = loop
        self._store = store
        self._settings = settings
        self._processes: dict[int, Process] = {}
        self._numbers = count()
        self._awaiting_packages: set[int] = set()  # attempts
        self._looked_at = 0.0
        self._noted_disks_at = 0.0
        self._enforced_at = 0.0
        self._folders = JobFolders(store.root)
        self._environments = Environments(settings.environments, settings.disk, loop.call)
        self._guard = None
        if settings.owners_limits:
            self._guard = Guard(settings.owners_limits, store, self._environments)
        self._shares = Shares(settings.shares, settings.mounts)
        self._found_shares: dict[JobId, dict[str, str]] = {}
        self._servers = ForkServers(
            loop, settings, on_note=self._on_note, on_death=self._on_fork_server_death
        )
        self._add_spares([self._servers.small()] * settings.slots)

    # Commands

    def start(self, command: StartTask) -> None:
        order = command.order
        if order.task.kind is TaskKind.LIST:
            self._found_shares.pop(order.job, None)  # A disk that has gone must not look empty.
        fault = self._find_shares(order)
        if fault and command.reads_shares:  # Any other task can run without them.
            self._fail(order.attempt, fault)
            return
        self._awaiting_packages.add(order.attempt)
        self._environments.provide(order.job, order.spec, partial(self._begin, command))

    def kill(self, attempt: int) -> None:
        self._awaiting_packages.discard(attempt)
        for process in self._processes.values():
            if process.attempt == attempt:
                self._doom(process)

    def release(self, job: JobId) -> None:
        self._environments.release(job)
        self._found_shares.pop(job, None)
        self._folders.release(job)
        self._replace_all_of(job)
        self._sweep()

    def clear(self, job: JobId) -> None:
        self._folders.discard(layout.blobs(self._folders.of(job)))
        self.reset(job)

    def reset(self, job: JobId, *, keep_folder: bool = False) -> None:
        self._replace_all_of(job)
        if not keep_folder:
            self._discard_scratch(job)

    def discard(self, job: JobId, files: list[Path]) -> None:
        if files:
            self._folders.discard_files(job, files)
            if self._guard:
                self._guard.note_removal([job])

    def keep(self, job: JobId) -> None:
        """A job that was released has come back, perhaps before its folder has gone."""
        self._folders.keep(job)
        self._enforced_at = -_ENFORCE_IDLE_EVERY

    def look(self) -> None:
        """Read the cursors and hold the tasks to their limits, a few times a second."""
        now = self._loop.now
        if now - self._looked_at < _LOOK_EVERY:
            return
        self._looked_at = now
        for process in list(self._processes.values()):
            kept = _BOUND_KEPT if process.job else _SPARES_KEPT
            if process.attempt is not None:
                self.events.append(TaskMoved(process.attempt, process.reading()))
            elif now - process.idle_since > kept and not process.doomed:
                self._doom(process)
                memory.trim()
        self._servers.retire(in_use={process.server for process in self._processes.values()})
        if now - self._noted_disks_at > _NOTE_DISKS_EVERY:
            self._noted_disks_at = now
            self._shares.note_disks()
        is_busy = any(process.job for process in self._processes.values())
        is_due = is_busy or now - self._enforced_at >= _ENFORCE_IDLE_EVERY
        if self._guard and self._store.jobs and is_due:
            self._enforced_at = now
            self._enforce(self._guard, now)

    def close(self) -> None:
        self._servers.close()
        while self._processes:
            self._processes.popitem()[1].close()

    # Starting a task

    def _find_shares(self, order: Assignment) -> Fault | None:
        """A job keeps the folders that it first found, even if a link is pointed elsewhere."""
        try:
            if order.job not in self._found_shares:
                self._found_shares[order.job] = self._shares.folders(order.spec.shares)
        except Unmounted as error:
            return Fault(Cause.UNMOUNTED, str(error))
        except ValueError as error:
            return Fault(Cause.UNFIT, str(error))
        return None

    def _missing_disk(self, job: JobId) -> Fault | None:
        """A file that has vanished may have gone with its whole disk, which may come back."""
        try:
            self._shares.folders(self._found_shares.get(job, ()))
        except Unmounted as error:
            del self._found_shares[job]
            for process in self._processes.values():
                if process.job == job:
                    process.shares = None  # Its sandbox won't let it read the disk's next mount.
            return Fault(Cause.UNMOUNTED, str(error))
        except ValueError:
            pass
        return None

    def _begin(self, command: StartTask, environment: Environment | Error) -> None:
        order = command.order
        if order.attempt not in self._awaiting_packages:
            return  # It was stopped during the build.
        self._awaiting_packages.remove(order.attempt)
        if isinstance(environment, Error):
            self._fail(order.attempt, Fault(Cause.UNFIT, str(environment)))
            return
        process = self._process_for(order, environment)
        process.attempt = order.attempt
        if self._guard:
            self._guard.note_activity(order.job)
        task = TaskOrder(
            attempt=order.attempt,
            task=order.task,
            program=command.program,
            inputs=command.inputs,
            partitions=order.partitions,
            groups=order.groups,
            retry=order.retry,
            skips=order.spec.skips,
            car=order.car,
            by_file=order.spec.has_rounds,
        )
        process.send(task)

    def _process_for(self, order: Assignment, environment: Environment) -> Process:
        job = order.job
        shares = self._found_shares.get(job, {})
        idle = [
            each for each in self._processes.values() if each.attempt is None and not each.doomed
        ]
        for process in idle:
            if process.job == job and process.shares == shares:
                return process
        self._evict([process for process in idle if process.job])
        server = self._servers.for_job(order.spec, environment)
        spares = (process for process in idle if not process.job and process.server is server)
        process = next(spares, None) or self._fork(server)
        process.job = job
        process.shares = shares
        process.scratch = layout.scratch(self._folders.of(job))
        process.send(self._setup(job, shares, environment))
        return process

    def _evict(self, idle: list[Process]) -> None:
        """Jobs side by side keep their processes, while those that wait take little memory."""
        idle.sort(key=attrgetter("idle_since"), reverse=True)
        room = self._settings.idle_memory
        for rank, process in enumerate(idle[self._settings.slots :]):
            room -= process.memory()
            if room < 0 or rank >= _MOST_IDLE:
                self._doom(process)

    def _setup(self, job: JobId, shares: dict[str, str], environment: Environment) -> ProcessSetup:
        readable = [environment.packages] if environment.packages else []
        if environment.python:
            readable += readable_paths.installation(environment.prefix)
        settings = self._settings
        return ProcessSetup(
            folder=os.fsencode(self._folders.of(job)),
            slots=settings.slots,
            shares={name: os.fsencode(path) for name, path in shares.items()},
            budget=settings.budget,
            owners_limits=settings.owners_limits,
            sandbox=settings.sandbox,
            packages=os.fsencode(environment.packages),
            python=os.fsencode(environment.python),
            readable=list(map(os.fsencode, readable)),
        )

    def _fork(self, server: ForkServer) -> Process:
        number = next(self._numbers)
        process = self._processes[number] = Process(
            self._loop, number, server=server, on_done=self._on_done, on_print=self._on_print
        )
        return process

    def _add_spares(self, servers: list[ForkServer]) -> None:
        """Fork a process from each ahead of the next job, which may well come soon."""
        for server in servers:
            unbound = (each for each in self._processes.values() if not (each.job or each.doomed))
            if sum(each.server is server for each in unbound) < self._settings.slots:
                self._fork(server)

    # Ending one

    def _enforce(self, guard: Guard, now: float) -> None:
        serving = [each for each in self._processes.values() if each.job and not each.doomed]
        for process, why in guard.greedy(serving):
            self._end(process, process.reading().fault(Cause.LIMIT, why))
        if passed := guard.hoarder(serving, now):
            self.events.append(passed)
            for process in serving:
                if process.job == passed.job:
                    self._end(process, Fault(Cause.UNFIT, passed.reason))
            self._discard_scratch(passed.job)

    def _discard_scratch(self, job: JobId) -> None:
        self._folders.discard(layout.scratch(self._folders.of(job)))
        if self._guard:
            self._guard.note_removal([job])

    def _end(self, process: Process, fault: Fault) -> None:
        if process.attempt is not None:
            self._fail(process.attempt, fault)
        self._doom(process)

    def _replace_all_of(self, job: JobId) -> None:
        its_own = [process for process in self._processes.values() if process.job == job]
        for process in its_own:
            self._doom(process)
        self._add_spares([process.server for process in its_own])

    def _doom(self, process: Process) -> None:
        if not process.doomed:
            process.server.kill(process.number)
        process.doomed = True
        process.attempt = None

    def _fail(self, attempt: int, fault: Fault) -> None:
        self.events.append(TaskEnded(attempt, TaskResult.failed(fault)))

    def _on_print(self, process: Process, stream: int, text: str) -> None:
        self.events.append(TaskPrinted(process.job, stream, text))

    def _on_done(self, process: Process, result: TaskResult | None) -> None:
        if (attempt := process.attempt) is None:
            return
        try:
            if result is None:
                raise ValueError("it sent its worker nonsense")
            result.outputs = self._collect(process.job, attempt, result.outputs)
        except (OSError, ValueError) as error:
            self._end(process, Fault(Cause.DIED, f"the task's output was lost: {error}"))
            return
        process.attempt = None
        process.idle_since = self._loop.now
        if result.fault and result.fault.cause is Cause.CHANGED:
            result.fault = self._missing_disk(process.job) or result.fault
        if result.fault:
            self._doom(process)  # Who knows what state the failure has left it in.
        self.events.append(TaskEnded(attempt, result))

    def _collect(self, job: JobId, attempt: int, outputs: list[LocalBlob]) -> list[LocalBlob]:
        """Move an output out of the task's reach. Whatever path the task named is ignored."""
        if all(isinstance(extent, bytes) for local in outputs for extent in local.extents):
            return outputs
        path = os.fsencode(home.private(self._store.folder(job)) / str(attempt))
        os.rename(layout.output(self._folders.of(job), attempt), path)
        if not stat.S_ISREG(os.lstat(path).st_mode):
            raise ValueError("it is not a plain file")
        return [blobs.moved(local, to=path) for local in outputs]

    def _on_note(self, note: ForkNote, number: int, value: int) -> None:
        process = self._processes[number]
        if note is ForkNote.STARTED:
            process.pid = value
            return
        process.doomed = True
        process.last_words()
        if self._settings.sandbox == "bubblewrap" and value > 128:
            value = 128 - value  # It reports a signal as a shell would.
        if process.attempt is not None:
            self._fail(process.attempt, process.reading().fault(Cause.DIED, _obituary(value)))
        self._processes.pop(number).close()
        self._sweep()

    def _on_fork_server_death(self, server: ForkServer) -> None:
        for process in [each for each in self._processes.values() if each.server is server]:
            if process.pid:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            self._on_note(ForkNote.ENDED, process.number, -signal.SIGKILL)

    def _sweep(self) -> None:
        in_use = {process.job for process in self._processes.values()}
        if (removed := self._folders.sweep(in_use=in_use)) and self._guard:
            self._guard.note_removal(removed)


def _obituary(status: int) -> str:
    if status >= 0:
        return f"the task's process exited with status {status}"
    name = signal.Signals(-status).name if -status in set(signal.Signals) else f"signal {-status}"
    hint = "; it may have run out of memory" if -status == signal.SIGKILL else ""
    return f"the task's process was killed by {name} ({signal.strsignal(-status)}){hint}"
