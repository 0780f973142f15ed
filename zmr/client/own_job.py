"""A job whose owner is the caller's process, and which ends with that."""

import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any

from zmr.client.backend import Backend, fail
from zmr.client.cluster import Cluster
from zmr.client.job import Job
from zmr.client.result import Result
from zmr.client.run import Run
from zmr.errors import Cancelled
from zmr.protocol.messages import JobState, Summary


class OwnJob(Job):
    def __init__(
        self, run: Run, backend: Backend, *, feeder: threading.Thread | None = None
    ) -> None:
        self.id = run.id
        self._run = run
        self._backend = backend
        self._feeder = feeder
        self._result: Result | None = None
        self._loading = threading.Lock()
        # Nobody could collect them any more, and a cluster may hold on to the run.
        weakref.finalize(self, setattr, run, "outputs", None).atexit = False

    def __repr__(self) -> str:
        return f"<zmr.Job {self.id} {self.status()}>"

    def status(self) -> str:
        match self._run.end:
            case None:
                return JobState.RUNNING.value
            case Summary():
                return JobState.FINISHED.value
            case Cancelled():
                return JobState.CANCELLED.value
        return JobState.FAILED.value

    def cancel(self) -> None:
        if not self._run.ended:
            fail(self._run, Cancelled(f"job {self.id} was cancelled"), backend=self._backend)

    def result(self, timeout: float | None = None) -> Result:
        summary = self._wait(timeout)
        with self._loading:
            if self._result is None:
                assert self._run.outputs
                self._result = self._run.outputs.load(summary)
                self._run.outputs = None
            return self._result

    def stream(self) -> Iterator[tuple[Any, Any]]:
        self._wait(None)
        outputs = self._run.outputs
        yield from outputs.stream() if outputs else self.result().items()

    def so_far(self, timeout: float | None = None) -> Result:
        run = self._run
        if not (run.spec.shares and isinstance(self._backend, Cluster)):
            return self.result(timeout)
        began = time.monotonic()
        run.wait_until(lambda: run.fully_fed and run.status.has_cars, timeout)
        if self._feeder:
            self._feeder.join()
        interim = run.sibling()
        job = OwnJob(interim, self._backend)
        try:
            if not run.ended:
                self._backend.begin_so_far(interim, of=run)
            left = None if timeout is None else timeout - (time.monotonic() - began)
            interim.wait_until(lambda: run.ended, left)
            return self.result() if run.ended else job.result()
        finally:
            interim.bars.clear()
            job.cancel()

    def refresh(self) -> None:
        raise ValueError("only a detached job can be refreshed; pass detach=True to zmr.submit")

    def _wait(self, timeout: float | None) -> Summary:
        try:
            self._run.wait_until(lambda: False, timeout)
        except KeyboardInterrupt:
            self.cancel()
            raise
        finally:
            self._run.bars.clear()
        if isinstance(end := self._run.end, BaseException):
            raise end.with_traceback(None)
        assert end
        if self._feeder:
            self._feeder.join()
        return end
