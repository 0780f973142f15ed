"""`zmr.Job`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from zmr.client.result import Result


class Job(ABC):
    """What `zmr.submit` and `zmr.attach` give. `id` is its id in `zmr status`.

    Where there is a `timeout`, `TimeoutError` is raised after so many seconds. The job goes on.
    """

    id: str

    @abstractmethod
    def status(self) -> str:
        """One of "running", "finished", "failed" and "cancelled"."""

    @abstractmethod
    def cancel(self) -> None:
        """Stop the job. `result` then raises `zmr.Cancelled`.

        A detached job is removed, with its result. Any other is left alone if it has ended.
        """

    @abstractmethod
    def result(self, timeout: float | None = None) -> Result:
        """Wait for the result."""

    @abstractmethod
    def stream(self) -> Iterator[tuple[Any, Any]]:
        """Wait for the result, then yield its pairs in key order, in bounded memory."""

    @abstractmethod
    def so_far(self, timeout: float | None = None) -> Result:
        """The result over the latest part of each car that has delivered.

        Its `missing` names the others. This may have to wait for a worker to reduce on.
        """

    @abstractmethod
    def refresh(self) -> None:
        """Ask every car of a detached job to bring its part up to date. `result` waits for that."""
