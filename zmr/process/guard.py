"""Hold tasks to the owner's limits, a few times a second."""

import shutil
from collections.abc import Collection, Iterator

from zmr import home, text
from zmr.process import usage
from zmr.process.environments import Environments
from zmr.process.handle import Process
from zmr.process.settings import Settings
from zmr.store.blob_store import BlobStore

_REMEASURE = 5.0  # seconds


class Guard:
    def __init__(self, settings: Settings, store: BlobStore, environments: Environments) -> None:
        self._settings = settings
        self._store = store
        self._environments = environments
        self._families: dict[int, list[int]] = {}
        self._measured = -_REMEASURE
        self._floor = 0  # free bytes on the disk, below which the limit may have been reached

    def greedy(self, processes: Collection[Process]) -> Iterator[tuple[Process, str]]:
        self._families = usage.families({process.pid for process in processes if process.pid})
        for process in processes:
            if why := usage.excess(self._families.get(process.pid, []), self._settings.memory):
                yield process, why

    def hoarder(self, processes: Collection[Process], now: float) -> tuple[str, str] | None:
        """The job that has the most on disk, if all together have too much."""
        root = home.private(self._store.root)  # people clear their caches
        free = shutil.disk_usage(root).free
        if free > self._floor and now - self._measured < _REMEASURE:
            return None
        used = {}
        for job in self._store.shelves:
            leaders = [process.pid for process in processes if process.job == job]
            pids = [pid for leader in leaders for pid in self._families.get(leader, [])]
            used[job] = usage.disk(root / job, pids)
        room = self._settings.disk - self._environments.size - sum(used.values())
        self._store.room, self._floor, self._measured = max(room, 0), free - room // 2, now
        if room >= 0 or not used:
            return None
        limit = text.size(self._settings.disk)
        why = f"the job passed this worker's disk limit of {limit}, in {root}; see its --disk"
        return max(used, key=lambda job: used[job]), why

    def forget(self) -> None:
        """Some files have gone."""
        self._store.room, self._measured = self._settings.disk, -_REMEASURE
