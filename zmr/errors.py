"""The errors that a job can end with."""

import errno


class Error(Exception):
    """The base of every error that zmr raises for a job or a cluster."""


class TaskError(Error):
    """One of the job's functions raised, crashed its process or ran out of time.

    `error` is the exception's type and text, `where` the file and line, the item or the key,
    `record` the start of the record, `worker` the worker's name and `traceback` the remote one.
    """

    def __init__(
        self, error: str, where: str = "", record: str = "", worker: str = "", traceback: str = ""
    ) -> None:
        super().__init__(error, where, record, worker, traceback)
        self.error = error
        self.where = where
        self.record = record
        self.worker = worker
        self.traceback = traceback

    def __str__(self) -> str:
        facts = {"at": self.where, "record": self.record, "worker": self.worker}
        lines = [self.error, *(f"  {label}: {fact}" for label, fact in facts.items() if fact)]
        return "\n".join([*lines, "", self.traceback]).rstrip()


class InputError(Error):
    """The inputs are missing, or can't be read as they were described."""


class ClusterError(Error):
    """The broker, a worker or a car that the job needs is away, or refused it."""


class Cancelled(Error):
    """The job was cancelled."""


def explain(error: BaseException) -> str:
    """Say what stopped one of zmr's own loops, with the fix where there is a usual one."""
    said = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    if getattr(error, "errno", None) == errno.EMFILE:
        return f"{said}; raise `ulimit -n`, or use fewer slots"
    return said


class FileChanged(InputError):
    """A file isn't what it was when the job listed it."""

    @classmethod
    def named(cls, name: str) -> "FileChanged":
        return cls(f"{name} was replaced, cut or removed while the job ran; run it again")
