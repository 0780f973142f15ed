"""What a worker's core asks of its process pool and its disk, and what the pool reports back."""

from collections.abc import Callable
from typing import NamedTuple

from zmr.protocol.journal import JournalEntry
from zmr.protocol.model import Assignment, JobId, LocalBlob
from zmr.protocol.tasks import CursorReading, TaskResult


class StartTask(NamedTuple):
    order: Assignment
    program: list[LocalBlob]
    inputs: list[LocalBlob]
    reads_shares: bool


class KillTask(NamedTuple):
    attempt: int


class JobArrived(NamedTuple):
    """For the record that the car's owner keeps."""

    order: Assignment


class ReleaseJob(NamedTuple):
    """End the job's processes, and remove its folder and its journal."""

    job: JobId
    bytes_sent: int


class ClearJob(NamedTuple):
    """End the job's processes, and remove all in its folder but the journal."""

    job: JobId


class ResetTasks(NamedTuple):
    """End the job's processes, and remove the folder that they work in.

    A process holds its job's caches. Under bubblewrap it also sees a share's folder as it was, even
    after another has taken its place.
    """

    job: JobId
    keep_folder: bool = False


class SuspendJob(NamedTuple):
    """The worker is stopping, and the job's folder stays for when it starts again."""

    job: JobId
    bytes_sent: int


class WriteJournal(NamedTuple):
    job: JobId
    entry: JournalEntry


class RewriteJournal(NamedTuple):
    """Also remove the job's files that neither these entries nor the store have any use for."""

    job: JobId
    entries: list[JournalEntry]


class HeardOf(NamedTuple):
    """The keeper still has this job."""

    job: JobId


class RecordRound(NamedTuple):
    """For the record that the car's owner keeps."""

    job: JobId
    event: str
    facts: dict[str, object]


class TaskMoved(NamedTuple):
    attempt: int
    reading: CursorReading


class TaskEnded(NamedTuple):
    attempt: int
    result: TaskResult


class TaskPrinted(NamedTuple):
    job: JobId
    stream: int
    text: str


class DiskLimitPassed(NamedTuple):
    """This job has to make room."""

    job: JobId
    reason: str


PoolEvent = TaskMoved | TaskEnded | TaskPrinted | DiskLimitPassed
LocalCommand = (
    StartTask
    | KillTask
    | JobArrived
    | ReleaseJob
    | ClearJob
    | ResetTasks
    | SuspendJob
    | WriteJournal
    | RewriteJournal
    | HeardOf
    | RecordRound
)
# All parts of a worker add to one list, since order matters: a job's tasks are killed before its
# files are removed, and its next tasks start only after that.
Emit = Callable[[LocalCommand], None]
