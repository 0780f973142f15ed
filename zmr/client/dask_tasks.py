"""What runs on a Dask worker.

A job's code gets a process of its own, as it does everywhere. A worker's threads share one time
zone and one copy of each module, and those may be another job's.
"""

import os
import socket
import subprocess
import tempfile
import threading
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import msgpack

from zmr import home, spawn
from zmr.core.faults import error_for
from zmr.engine import layout
from zmr.errors import TaskError
from zmr.protocol.allowance import Allowance
from zmr.protocol.messages import LOG, Printed
from zmr.protocol.model import Blob, FileRange, LocalBlob, Tally, TaskId
from zmr.protocol.tasks import LENGTH, Logged, ProcessSetup, TaskOrder, TaskResult, framed
from zmr.store import blobs
from zmr.store.blobs import Spool

_IDLE = 5.0  # seconds after which a job's process is ended


class Upload(NamedTuple):
    """A split that was too large for memory, and was written to this worker's disk."""

    job: str
    blob: Blob


class TaskReport(NamedTuple):
    tally: Tally
    logged: list[Printed]


class _Process:
    def __init__(self, job: str) -> None:
        self.job = job
        self.folder = Path(tempfile.mkdtemp(prefix="zmr-", dir=_worker().local_directory))
        self._channel, theirs = socket.socketpair()
        setup = ProcessSetup(folder=os.fsencode(self.folder), guest=True)
        no_page = -1
        encoded = msgpack.encode(setup).hex()
        with theirs:
            self._process = subprocess.Popen(
                spawn.command("zmr.process.task_process", theirs.fileno(), no_page, encoded),
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
            )
        self._answers = self._channel.makefile("rb")

    def run(self, work: TaskOrder, logged: list[Printed]) -> TaskResult:
        self._channel.sendall(framed(work))
        allowance = Allowance(remote=True)
        name = str(_worker().name)
        while head := self._answers.read(LENGTH.size):
            message = msgpack.decode(
                self._answers.read(*LENGTH.unpack(head)), type=TaskResult | Logged
            )
            if isinstance(message, TaskResult):
                return message
            for stream, text in allowance.spend(LOG, message.text):
                logged.append(
                    Printed(number=0, job=self.job, stream=stream, text=text, worker=name)
                )
        raise TaskError(f"the task's process ended with status {self._process.wait()}", worker=name)

    def close(self) -> None:
        self._answers.close()
        self._channel.close()
        self._process.kill()
        self._process.wait()
        home.remove(self.folder)


_lock = threading.Lock()
_idle: dict[_Process, threading.Timer] = {}


def _take(job: str) -> _Process:
    with _lock:
        for process in _idle:
            if process.job == job:
                _idle.pop(process).cancel()
                return process
    return _Process(job)


def _keep(process: _Process) -> None:
    def close_if_idle() -> None:
        with _lock:
            if _idle.get(process) is not timer:
                return
            del _idle[process]
        process.close()

    with _lock:
        timer = _idle[process] = threading.Timer(_IDLE, close_if_idle)
        timer.daemon = True
        timer.start()


def perform(
    job: str, task: TaskId, partitions: int, program: list[bytes], inputs: list[bytes | Upload]
) -> list[Any]:
    """Gives the task's blobs, then its `TaskReport`."""
    process = _take(job)
    logged = list[Printed]()
    try:
        spool = Spool(str(process.folder / "inputs"))
        parts, local = ([_hold(each, spool) for each in some] for some in (program, inputs))
        spool.close(keep=True)
        done = process.run(
            TaskOrder(attempt=0, task=task, program=parts, inputs=local, partitions=partitions),
            logged,
        )
        if done.fault:
            raise error_for(done.fault, worker=str(_worker().name))
        outputs = [blobs.read_all(each) for each in done.outputs]
        for used in (process.folder / "inputs", layout.output(process.folder, 0)):
            used.unlink(missing_ok=True)
    except BaseException:
        process.close()
        raise
    _keep(process)
    return [*outputs, TaskReport(done.tally, logged)]


def _hold(data: bytes | Upload, spool: Spool) -> LocalBlob:
    if isinstance(data, Upload):
        return LocalBlob(data.blob, [FileRange(os.fsencode(_uploaded(data)), 0, data.blob.size)])
    return blobs.hold([spool.append(data)])


def write_upload(upload: Upload, start: int, data: bytes) -> None:
    path = _uploaded(upload)
    home.private(path.parent)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.seek(start)
        file.write(data)


def remove_uploads(job: str, dask_worker: Any) -> None:
    home.remove(Path(dask_worker.local_directory, f"zmr-{job}"))


def _uploaded(upload: Upload) -> Path:
    return Path(_worker().local_directory, f"zmr-{upload.job}", upload.blob.digest.hex())


def _worker() -> Any:
    from distributed import get_worker

    return get_worker()
