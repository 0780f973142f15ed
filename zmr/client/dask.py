"""Run a job on an existing Dask cluster: zmr's maps and reduces, Dask's scheduling and retries."""

import threading
from collections import defaultdict
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from itertools import cycle
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from zmr import home
from zmr.client import dask_tasks
from zmr.client.dask_tasks import TaskReport, Upload
from zmr.client.run import Run
from zmr.core.faults import error_for
from zmr.core.jobs.totals import add_counters
from zmr.core.owner import Feed, JobNews
from zmr.errors import ClusterError, Error
from zmr.protocol import limits
from zmr.protocol.impurity import Fills
from zmr.protocol.messages import Stats, Summary, TaskCount
from zmr.protocol.model import JobId, LocalBlob, Split, TaskId, TaskKind
from zmr.store import blobs

REFUSED = ["task_timeout", "skip_bad_records", "wait", "partial", "files", "requirements"]
_LARGE = 8 * limits.SENT_SPLIT  # A larger split is one whole file, and goes to a worker's disk.


class _Futures(NamedTuple):
    """Of one task."""

    blobs: list[Any]
    report: Any


class DaskBackend:
    """The `Backend` of one job."""

    def __init__(self, client: Any) -> None:
        threads = client.nthreads()
        self.name = ""
        self.remote = True
        self.answering = True
        self.slots: int = sum(threads.values()) or 1
        self.changed = threading.Condition()
        self._workers = cycle(threads or [None])
        self._uploaded = False
        self._client = client
        self._submit = partial(client.submit, pure=False, retries=limits.TRIES - 1)
        self._program: list[Any] = []
        self._maps: list[_Futures] = []  # of the first step
        self._continues: list[bool] = []  # for each of those: its file began in the one before
        self._reports: list[tuple[TaskId, Any]] = []  # of every task
        self._futures: list[Any] = []

    def adopt(self, run: Run) -> None:
        self._run = run
        self._scratch = home.Scratch()

    def folder(self, job: JobId) -> Path:
        return self._scratch.path

    def feed(self, run: Run, feed: Feed | None) -> None:
        if feed is None or run.ended:
            return
        self._program += [self._submit(bytes, blobs.read_all(local)) for local in feed.program]
        for split, local in feed.splits:
            self._add_map(split, local, partitions=feed.reducers)
        if feed.last:
            results = self._add_later_stages(partitions=feed.reducers)
            threading.Thread(target=self._gather, args=[results], daemon=True).start()

    def end(self, run: Run, error: Error) -> None:
        self._conclude(error, [])

    def _add_map(self, split: Split, local: LocalBlob, *, partitions: int) -> None:
        name = TaskId(TaskKind.MAP, len(self._maps))
        if local.blob.size > _LARGE:
            where = {"workers": next(self._workers), "allow_other_workers": True}
            futures = self._add_task(name, [self._upload(local, where)], partitions, **where)
        else:
            futures = self._add_task(name, [blobs.read_all(local)], partitions)
        self._maps.append(futures)
        self._continues.append(split.continues)
        futures.report.add_done_callback(self._mapped)

    def _add_later_stages(self, *, partitions: int) -> list[Any]:
        """Gives the futures of the last reduces' blobs. All the inputs count as one car's."""
        maps = self._maps
        results: list[Any] = []
        for step in range(len(self._run.spec.steps)):
            if step:
                maps = [
                    self._add_task(TaskId(TaskKind.MAP, number, step), [result], partitions)
                    for number, result in enumerate(results)
                ]
            results = []
            for number in range(partitions):
                inputs = [futures.blobs[number] for futures in maps]
                results += self._add_task(TaskId(TaskKind.REDUCE, number, step), inputs, 1).blobs
        return results

    def _add_task(self, name: TaskId, inputs: list[Any], partitions: int, **where: Any) -> _Futures:
        arguments = self._run.id, name, partitions, list(self._program), inputs
        whole = self._submit(dask_tasks.perform, *arguments, **where)
        *outputs, report = [self._submit(itemgetter(n), whole) for n in range(partitions + 1)]
        self._futures += [*outputs, report]
        if name.step or name.kind is TaskKind.REDUCE:
            self._futures.append(whole)  # Dask can't cancel a dependent task that has no future.
        self._reports.append((name, report))
        return _Futures(outputs, report)

    def _conclude(self, end: Summary | Error, results: list[LocalBlob]) -> None:
        with self.changed:
            self._run.conclude(end, results)
            self.changed.notify_all()
            futures = self._futures
            self._futures = []
            self._maps = []
            self._program = []
            self._reports = []
            self._scratch.close()
        if futures and self._client.status == "running":
            self._client.cancel(futures)
        if self._uploaded and self._client.status == "running":
            self._client.run(dask_tasks.remove_uploads, self._run.id, on_error="ignore")

    def _upload(self, local: LocalBlob, where: dict[str, Any]) -> Upload:
        """A piece at a time, so that no process ever holds the file."""
        self._uploaded = True
        upload = Upload(self._run.id, local.blob)
        reader = blobs.BlobReader(local.extents)
        for start in range(0, local.blob.size, limits.SENT_SPLIT):
            if not self._run.ended:
                piece = reader.read(limits.SENT_SPLIT)
                self._submit(dask_tasks.write_upload, upload, start, piece, **where).result()
        return upload

    def _mapped(self, report: Any) -> None:
        with self.changed:
            status = self._run.status
            status.splits = status.maps = TaskCount(status.splits.done + 1, len(self._maps))
            self.changed.notify_all()
        if report.status != "finished" and not self._run.ended:
            self._gather([report])  # It raises there.

    def _gather(self, futures: list[Any]) -> None:
        try:
            results = []
            for number, future in enumerate(futures):
                data = future.result()
                spool = blobs.Spool(f"{self._scratch.path}/result-{number}")
                results.append(blobs.hold([spool.append(data)] if data else []))
                spool.close(keep=True)
            reports = self._client.gather(dict(self._reports))
            logged = [record for report in reports.values() for record in report.logged]
            with self.changed:
                self._run.inform(JobNews(self._run.status, logged))
            _compare_fills(reports)
            self._conclude(_summary(reports, results), results)
        except BaseException as error:  # Dask's cancellations aren't `Exception`s.
            ours = error if isinstance(error, Error) else ClusterError(f"Dask failed: {error!r}")
            self._conclude(self._first_in_its_file() or ours, [])

    def _first_in_its_file(self) -> Error | None:
        """The error of a map that has failed, or of one with an earlier part of the same file."""
        reports = [futures.report for futures in self._maps]
        last = next((at for at, report in enumerate(reports) if report.status == "error"), None)
        if last is None:
            return None
        first = last
        while first and self._continues[first]:
            first -= 1
        with suppress(CancelledError):  # The job has ended in some other way.
            errors = (report.exception() for report in reports[first : last + 1])
            return next((error for error in errors if isinstance(error, Error)), None)
        return None


def _compare_fills(reports: dict[TaskId, TaskReport]) -> None:
    stages = defaultdict[tuple[TaskKind, int], Fills](Fills)
    for task, report in reports.items():
        stages[task.kind, task.step].add(report.tally.filled)
    for (kind, _), fills in stages.items():
        if fault := fills.fault(kind):
            raise error_for(fault, worker="")


def _summary(reports: dict[TaskId, TaskReport], results: list[LocalBlob]) -> Summary:
    maps = [task for task in reports if task.kind is TaskKind.MAP]
    first_maps = [reports[task].tally for task in maps if task.step == 0]
    reduces = [report.tally for task, report in reports.items() if task.kind is TaskKind.REDUCE]
    stats = Stats(
        maps=len(maps),
        reduces=len(reduces),
        records=sum(tally.records for tally in first_maps),
        bytes_read=sum(tally.read for tally in first_maps),
        bytes_shuffled=sum(tally.read for tally in reduces),
        bytes_returned=sum(local.blob.size for local in results),
    )
    counters = add_counters(report.tally.counters for report in reports.values())
    return Summary(results=[local.blob for local in results], counters=counters, stats=stats)
