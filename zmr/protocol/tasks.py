"""What a worker and its task processes say to each other."""

import struct
from enum import IntEnum
from typing import Annotated, NamedTuple

from msgspec import Meta, msgpack

from zmr.protocol import limits
from zmr.protocol.model import Cause, Count, Fault, LocalBlob, Retry, Split, Tally, TaskId, Wire

LENGTH = struct.Struct("<I")
# A `ForkNote`, the worker's number for a process, and then its pid or its exit status.
NOTE = struct.Struct("<Bqq")


class ForkNote(IntEnum):
    """Between a worker and its fork server."""

    START = 0
    KILL = 1
    STARTED = 2
    ENDED = 3


def framed(message: Wire) -> bytes:
    data = msgpack.encode(message)
    return LENGTH.pack(len(data)) + data


class OwnersLimits(Wire, kw_only=True):
    """What the owner of a car lends to jobs, in bytes."""

    memory: int  # for each task
    disk: int  # for all jobs together


class ProcessSetup(Wire, kw_only=True):
    """Binds a fresh process to one job, for good."""

    folder: bytes  # the job's
    slots: int = 1
    shares: dict[str, bytes] = {}
    budget: int = limits.TASK_BUDGET
    guest: bool = False  # It is on another system's worker, whose folder and path it keeps.
    owners_limits: OwnersLimits | None = None
    sandbox: str = ""  # the mechanism
    packages: bytes = b""  # the folder of the job's environment
    python: bytes = b""  # its interpreter, if that is another
    readable: list[bytes] = []  # what those two need


class TaskOrder(Wire, kw_only=True):
    """An `Assignment` whose blobs are all here."""

    attempt: Count
    task: TaskId
    program: list[LocalBlob]
    inputs: list[LocalBlob]
    partitions: int
    groups: list[int] = []
    retry: Retry | None = None
    skips: int = 0
    car: str = ""
    by_file: bool = False  # Its output will be kept, for as long as its file stays as it is.


class Logged(Wire, tag=True):
    """A log record, which the worker passes on unread."""

    text: str


class SetTime(Wire, tag=True):
    """Asks the worker to date a file in the job's scratch folder. It answers with the same."""

    path: bytes
    nanoseconds: Annotated[int, Meta(ge=-(1 << 62), le=1 << 62)]


class TaskResult(Wire, tag=True):
    outputs: list[LocalBlob]
    tally: Tally
    fault: Fault | None = None

    @classmethod
    def failed(cls, fault: Fault) -> "TaskResult":
        return cls(outputs=[], tally=Tally(), fault=fault)


class ListedSplit(Wire, kw_only=True):
    split: Split
    data: bytes  # its blob, which only names pieces of files
    version: bytes = b""  # of its one file, in a listing by file


class Listing(Wire, kw_only=True):
    """The output of a LIST task: what one car found for the job in its shares."""

    splits: list[ListedSplit] = []
    files: Count = 0
    size: Count = 0
    file_sizes: dict[bytes, Count] = {}  # by version, in a listing by file


class CursorReading(NamedTuple):
    """Where a running task is."""

    pulse: tuple[int, int]  # It changes for as long as the task gets anywhere.
    position: int | None
    done: float
    where: str
    record: str

    def fault(self, cause: Cause, error: str) -> Fault:
        return Fault(cause, error, where=self.where, record=self.record, position=self.position)
