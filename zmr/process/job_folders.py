"""Remove the folders of jobs that have ended."""

import threading
from contextlib import suppress
from itertools import count
from pathlib import Path

from zmr import home
from zmr.protocol.model import JobId


class JobFolders:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._released: set[JobId] = set()
        self._numbers = count()

    def of(self, job: JobId) -> Path:
        return self._root / job

    def release(self, job: JobId) -> None:
        self._released.add(job)

    def keep(self, job: JobId) -> None:
        """The job has come back."""
        self._released.discard(job)

    def sweep(self, *, in_use: set[JobId]) -> set[JobId]:
        """A folder goes once its job's processes have. Gives the jobs whose folders did."""
        unused = self._released - in_use
        for job in unused:
            self.discard(self.of(job))
        self._released -= unused
        return unused

    def discard(self, folder: Path) -> None:
        """On a thread, since deleting gigabytes takes long enough to miss a heartbeat."""
        with suppress(FileNotFoundError):
            litter = folder.rename(self._root / f"litter-{next(self._numbers)}")
            threading.Thread(target=home.remove, args=[litter]).start()

    def discard_files(self, job: JobId, files: list[Path]) -> None:
        with suppress(OSError):  # They are still unneeded after the next round.
            litter = home.private(self.of(job) / "litter")
            for file in files:
                file.rename(litter / file.name)
            self.discard(litter)
