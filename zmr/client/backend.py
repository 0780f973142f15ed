"""What a job needs of the place where it runs: a `Cluster` of zmr's own, or Dask."""

import threading
from pathlib import Path
from typing import Protocol

from zmr.client.run import Run
from zmr.core.owner import Feed
from zmr.errors import Error
from zmr.protocol.model import JobId


class Backend(Protocol):
    """Any thread may call these. The backend reports back through the job's `Run`."""

    name: str  # of the caller, for the status
    remote: bool  # The job's bytes cross a network.
    slots: int
    changed: threading.Condition  # It guards and announces `slots`, and all of each `Run`.

    @property
    def answering(self) -> bool: ...

    def folder(self, job: JobId) -> Path:
        """Where the job's splits may be written."""

    def adopt(self, run: Run) -> None: ...

    def feed(self, run: Run, feed: Feed | None) -> None:
        """With None, there is nothing to give yet, but the job starts to wait for a worker."""

    def end(self, run: Run, error: Error) -> None: ...


def fail(run: Run, error: BaseException, *, backend: Backend) -> None:
    """End a job from the caller's side. Whoever waits for it gets this very error."""
    with backend.changed:
        run.conclude(error, [])
        backend.changed.notify_all()
    backend.end(run, error if isinstance(error, Error) else Error(repr(error)))
