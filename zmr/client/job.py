"""`zmr.Job`."""

import threading
import weakref
from collections.abc import Iterator
from typing import Any

from zmr.client.backend import Backend, fail
from zmr.client.result import Result
from zmr.client.run import Run
from zmr.errors import Cancelled
from zmr.protocol.messages import JobState, Summary


class Job:
    """A job that `zmr.submit` has started. `id` is its name in `zmr status`."""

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
        """One of "running", "finished", "failed" and "cancelled"."""
        match self._run.end:
            case None:
                return JobState.RUNNING.value
            case Summary():
                return JobState.FINISHED.value
            case Cancelled():
                return JobState.CANCELLED.value
        return JobState.FAILED.value

    def cancel(self) -> None:
        """Stop the job, unless it has ended. `result` then raises `zmr.Cancelled`."""
        if not self._run.ended:
            fail(self._run, Cancelled(f"job {self.id} was cancelled"), backend=self._backend)

    def result(self, timeout: float | None = None) -> Result:
        """Wait for the result. After `timeout` seconds, raise `TimeoutError`; the job goes on."""
        summary = self._wait(timeout)
        with self._loading:
            if self._result is None:
                assert self._run.outputs
                self._result = self._run.outputs.load(summary)
                self._run.outputs = None
            return self._result

    def stream(self) -> Iterator[tuple[Any, Any]]:
        """Wait for the job, then yield its pairs in key order, in bounded memory."""
        self._wait(None)
        outputs = self._run.outputs
        yield from outputs.stream() if outputs else self.result().items()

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
