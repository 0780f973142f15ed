"""Hold tasks to the owner's limits, a few times a second."""

import shutil
from collections.abc import Collection, Iterable, Iterator

from zmr import home, text
from zmr.core.worker.commands import DiskLimitPassed
from zmr.process import usage
from zmr.process.environments import Environments
from zmr.process.handle import Process
from zmr.protocol.tasks import OwnersLimits
from zmr.store.blob_store import BlobStore

_REMEASURE = 5.0  # seconds


class Guard:
    def __init__(self, lent: OwnersLimits, store: BlobStore, environments: Environments) -> None:
        self._lent = lent
        self._store = store
        self._environments = environments
        self._families: dict[int, list[int]] = {}
        self._measured = -_REMEASURE
        self._at_rest: dict[str, tuple[int, int]] = {}  # by job: bytes fetched, and bytes on disk
        self._floor = 0  # free bytes on the disk, below which the limit may have been reached

    def greedy(self, processes: Collection[Process]) -> Iterator[tuple[Process, str]]:
        self._families = usage.families({process.pid for process in processes if process.pid})
        for process in processes:
            if why := usage.excess(self._families.get(process.pid, []), self._lent.memory):
                yield process, why

    def hoarder(self, processes: Collection[Process], now: float) -> DiskLimitPassed | None:
        """If the jobs have too much on disk: the largest that is running, or else the largest."""
        root = home.private(self._store.root)  # people clear their caches
        free = shutil.disk_usage(root).free
        if free > self._floor and now - self._measured < _REMEASURE:
            return None
        used = {}
        at_rest = {}
        for job, kept in self._store.jobs.items():
            leaders = [process.pid for process in processes if process.job == job]
            pids = [pid for leader in leaders for pid in self._families.get(leader, [])]
            # Detached jobs may rest for hours with thousands of files, not worth counting again.
            fetched = sum(copy.size for copy in kept.copies.values())
            fetched_before, size = self._at_rest.get(job, (None, 0))
            if leaders or fetched != fetched_before:
                size = usage.disk(root / job, pids)
            used[job] = size
            if not leaders:
                at_rest[job] = fetched, used[job]
        self._at_rest = at_rest
        room = self._lent.disk - self._environments.size - sum(used.values())
        self._store.room = max(room, 0)
        self._floor = free - room // 2
        self._measured = now
        if room >= 0 or not used:
            return None
        limit = text.size(self._lent.disk)
        culprit = "the job" if len(used) == 1 else "together with others, the job"
        why = f"{culprit} passed this worker's disk limit of {limit}, in {root}; see its --disk"
        running = {process.job for process in processes if process.attempt is not None}
        return DiskLimitPassed(max(used, key=lambda job: (job in running, used[job])), why)

    def note_activity(self, job: str) -> None:
        """The job's files may change, so they must be counted again."""
        self._at_rest.pop(job, None)

    def note_removal(self, jobs: Iterable[str]) -> None:
        """Some files of these jobs have gone."""
        for job in jobs:
            self.note_activity(job)
        self._store.room = self._lent.disk
        self._measured = -_REMEASURE
