"""Run a job on an existing Dask cluster: zmr's maps and reduces, Dask's scheduling and retries."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from itertools import cycle
from operator import itemgetter
from pathlib import Path
from typing import Any

from zmr import home
from zmr.client import dask_tasks
from zmr.client.dask_tasks import TaskReport, Upload
from zmr.client.run import Run
from zmr.core.owner import News
from zmr.errors import ClusterError, Error
from zmr.protocol import limits
from zmr.protocol.messages import Stats, Summary
from zmr.protocol.model import JobSpec, LocalBlob, Split, Tally, TaskId, TaskKind
from zmr.store import blobs

REFUSED = ["task_timeout", "skip_bad_records", "wait", "partial", "files", "requirements"]
_LARGE = 8 * limits.SENT_SPLIT  # A larger split is one whole file, and goes to a worker's disk.


class DaskBackend:
    """Stands in for a `Cluster` and its core, for one job."""

    name, remote, answering = "", True, True

    def __init__(self, client: Any) -> None:
        self.changed = threading.Condition()
        threads = client.nthreads()
        self.slots = sum(threads.values()) or 1
        self._workers = cycle(threads or [None])
        self._uploaded = False
        self._client = client
        self._submit = partial(client.submit, pure=False, retries=limits.TRIES - 1)
        self._program: list[Any] = []
        self._maps: list[list[Any]] = []  # for each, a future for every partition, then its report
        self._continues: list[bool] = []  # for each map: whether its file began in the one before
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
        program: list[LocalBlob],
        made: list[tuple[LocalBlob, Split]],
        last: bool,
    ) -> None:
        if self._job.ended:
            return
        self._program += [self._submit(bytes, blobs.read_all(local)) for local in program]
        for local, split in made:
            self._continues.append(split.continues)
            task = TaskId(TaskKind.MAP, len(self._maps))
            arguments = dask_tasks.perform, job, task, reducers, list(self._program)
            if local.blob.size > _LARGE:
                where = {"workers": next(self._workers), "allow_other_workers": True}
                whole = self._submit(*arguments, [self._upload(local, where)], **where)
            else:
                whole = self._submit(*arguments, [blobs.read_all(local)])
            self._maps.append([self._submit(itemgetter(n), whole) for n in range(reducers + 1)])
            self._maps[-1][-1].add_done_callback(self._mapped)
            self._futures += self._maps[-1]
        if last:
            reduces = []
            for number in range(reducers):
                task, partition = TaskId(TaskKind.REDUCE, number), [of[number] for of in self._maps]
                reduces.append(
                    self._submit(dask_tasks.perform, job, task, 1, self._program, partition)
                )
            self._futures += reduces
            threading.Thread(target=self._gather, args=[reduces], daemon=True).start()

    def end(self, job: str, end: Summary | Error, results: list[LocalBlob] | None = None) -> None:
        with self.changed:
            self._job.conclude(end, results or [])
            self.changed.notify_all()
            futures, self._futures, self._maps, self._program = self._futures, [], [], []
            self._scratch.close()
        if futures and self._client.status == "running":
            self._client.cancel(futures)
        if self._uploaded and self._client.status == "running":
            self._client.run(dask_tasks.remove_uploads, job, on_error="ignore")

    def _upload(self, local: LocalBlob, where: dict[str, Any]) -> Upload:
        """A piece at a time, so that no process ever holds the file."""
        self._uploaded = True
        upload, reader = Upload(self._job.id, local.blob), blobs.BlobReader(local.extents)
        for start in range(0, local.blob.size, limits.SENT_SPLIT):
            if not self._job.ended:
                piece = reader.read(limits.SENT_SPLIT)
                self._submit(dask_tasks.write_upload, upload, start, piece, **where).result()
        return upload

    def _mapped(self, report: Any) -> None:
        with self.changed:
            self._job.update.mapped += 1
            self.changed.notify_all()
        if report.status != "finished" and not self._job.ended:
            self._gather([report])

    def _gather(self, reduces: list[Any]) -> None:
        try:
            results, reduced = [], list[TaskReport]()
            for number, future in enumerate(reduces):
                data, report = future.result()
                spool = blobs.Spool(f"{self._scratch.path}/result-{number}")
                results.append(blobs.hold([spool.append(data)] if data else []))
                spool.close(keep=True)
                reduced.append(report)
            mapped: list[TaskReport] = self._client.gather([parts[-1] for parts in self._maps])
            logged = [record for report in mapped + reduced for record in report.logged]
            with self.changed:
                self._job.inform(News(self._job.id, self._job.update, logged, {}))
            summary = _summary([r.tally for r in mapped], [r.tally for r in reduced], results)
            self.end(self._job.id, summary, results)
        except BaseException as error:  # Dask's cancellations aren't `Exception`s
            ours = error if isinstance(error, Error) else ClusterError(f"Dask failed: {error!r}")
            self.end(self._job.id, self._first_in_its_file() or ours)

    def _first_in_its_file(self) -> Error | None:
        """The error of a map that has failed, or of one with an earlier part of the same file."""
        reports = [parts[-1] for parts in self._maps]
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


def _summary(maps: list[Tally], reduces: list[Tally], results: list[LocalBlob]) -> Summary:
    counters: dict[str, int | float] = {}
    for name, n in (counted for tally in maps + reduces for counted in tally.counters.items()):
        counters[name] = counters.get(name, 0) + n
    stats = Stats(
        maps=len(maps),
        reduces=len(reduces),
        records=sum(tally.records for tally in maps),
        bytes_read=sum(tally.read for tally in maps),
        bytes_shuffled=sum(tally.read for tally in reduces),
        bytes_returned=sum(local.blob.size for local in results),
    )
    return Summary([local.blob for local in results], dict(sorted(counters.items())), [], [], stats)
