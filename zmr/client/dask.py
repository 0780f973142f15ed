"""Run a job on an existing Dask cluster: zmr's maps and reduces, Dask's scheduling and retries."""

import os
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

from zmr import home
from zmr.client.core import error_for
from zmr.client.run import Run
from zmr.data import blobs
from zmr.data.blobs import Held
from zmr.errors import ClusterError, Error
from zmr.protocol import limits
from zmr.protocol.messages import Stats, Summary
from zmr.protocol.work import JobSpec, Kind, Split, Tally, TaskId
from zmr.task.cursor import Cursor
from zmr.task.runner import Runner
from zmr.task.work import Setup, Work

REFUSED = ["task_timeout", "skip_bad_records", "wait", "partial", "files", "requirements"]


def _perform(task: TaskId, reducers: int, program: list[bytes], inputs: list[bytes]) -> list[Any]:
    """On a Dask worker. Gives the task's blobs, then its tally."""
    from distributed import get_worker

    worker = get_worker()
    with tempfile.TemporaryDirectory(dir=worker.local_directory) as folder:
        setup = Setup(os.fsencode(folder), "", 1, {}, limits.TASK_BUDGET, guest=True)
        parts, held = ([blobs.hold([data]) for data in each] for each in (program, inputs))
        done = Runner(setup, Cursor()).run(Work(0, task, parts, held, reducers))
        if done.fault:
            raise error_for(done.fault, str(worker.name))
        return [*map(_bytes, done.outputs), done.tally]


def _bytes(held: Held) -> bytes:
    return blobs.Reader(held.extents).read()


class DaskVenue:
    """Stands in for a `Cluster` and its core, for one job."""

    name, remote, answering = "", True, True

    def __init__(self, client: Any) -> None:
        self.changed = threading.Condition()
        self.slots = sum(client.nthreads().values()) or 1
        self._client = client
        self._submit = partial(client.submit, pure=False, retries=limits.TRIES - 1)
        self._program: list[Any] = []
        self._maps: list[list[Any]] = []  # for each, a future for every partition, then its tally
        self._futures: list[Any] = []

    def adopt(self, job: Run) -> None:
        self._job, self._scratch = job, home.Scratch()

    def folder(self, job: str) -> Path:
        return self._scratch.path

    def offer(self, job: str, spec: JobSpec, *changes: Callable[[Any], object]) -> None:
        for change in changes:
            change(self)

    def extend(
        self,
        job: str,
        reducers: int,
        program: list[Held],
        made: list[tuple[Held, Split]],
        last: bool,
    ) -> None:
        if self._job.ended:
            return
        self._program += [self._submit(bytes, _bytes(held)) for held in program]
        for held, _ in made:
            task = TaskId(Kind.MAP, len(self._maps))
            whole = self._submit(_perform, task, reducers, list(self._program), [_bytes(held)])
            self._maps.append([self._submit(itemgetter(n), whole) for n in range(reducers + 1)])
            self._maps[-1][-1].add_done_callback(self._mapped)
            self._futures += self._maps[-1]
        if last:
            tasks = (TaskId(Kind.REDUCE, number) for number in range(reducers))
            reduces = [
                self._submit(_perform, t, 1, self._program, [of[t.number] for of in self._maps])
                for t in tasks
            ]
            self._futures += reduces
            threading.Thread(target=self._gather, args=[reduces], daemon=True).start()

    def end(self, job: str, end: Summary | Error, results: list[Held] | None = None) -> None:
        with self.changed:
            self._job.conclude(end, results or [])
            self.changed.notify_all()
            futures, self._futures, self._maps, self._program = self._futures, [], [], []
            self._scratch.close()
        if futures and self._client.status == "running":
            self._client.cancel(futures)

    def _mapped(self, tally: Any) -> None:
        with self.changed:
            self._job.update.mapped += 1
            self.changed.notify_all()
        if tally.status != "finished" and not self._job.ended:
            self._gather([tally])

    def _gather(self, reduces: list[Any]) -> None:
        try:
            results, tallies = [], list[Tally]()
            for number, future in enumerate(reduces):
                data, tally = future.result()
                spool = blobs.Spool(f"{self._scratch.path}/result-{number}")
                results.append(blobs.hold([spool.append(data)] if data else []))
                spool.close(keep=True)
                tallies.append(tally)
            mapped: list[Tally] = self._client.gather([parts[-1] for parts in self._maps])
            self.end(self._job.id, _summary(mapped, tallies, results), results)
        except BaseException as error:  # Dask's cancellations aren't `Exception`s
            ours = error if isinstance(error, Error) else ClusterError(f"Dask failed: {error!r}")
            self.end(self._job.id, ours)


def _summary(maps: list[Tally], reduces: list[Tally], results: list[Held]) -> Summary:
    counters: dict[str, int | float] = {}
    for name, n in (counted for tally in maps + reduces for counted in tally.counters.items()):
        counters[name] = counters.get(name, 0) + n
    stats = Stats(
        maps=len(maps),
        reduces=len(reduces),
        records=sum(tally.records for tally in maps),
        bytes_read=sum(tally.read for tally in maps),
        bytes_shuffled=sum(tally.read for tally in reduces),
        bytes_returned=sum(held.blob.size for held in results),
    )
    return Summary([held.blob for held in results], dict(sorted(counters.items())), [], [], stats)
