"""The nouns that messages are made of: blobs, tasks, attempts and how they end."""

from enum import IntEnum
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from zmr.protocol import limits

Count = Annotated[int, Meta(ge=0, le=1 << 62)]
Seconds = Annotated[float, Meta(ge=0, le=1e12)]
Digest = Annotated[bytes, Meta(min_length=16, max_length=16)]
JobId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{1,32}\Z")]  # also the name of a folder
Name = Annotated[str, Meta(max_length=200)]
Text = Annotated[str, Meta(max_length=100_000)]
Port = Annotated[int, Meta(ge=0, le=65535)]
# A name, extras, versions and a marker: never a path, a URL or an option.
REQUIREMENT = r"[A-Za-z0-9][\w.-]* *(\[[\w,. -]*\])?[\w <>=!~.*+,()-]*(;[\w <>=!~.'\"()-]+)?"

# A node is a worker or a client. Its id is its public key, which for a client is followed by a
# suffix, since many processes share one machine's key.
NodeId = Name


class Wire(Struct, array_like=True, gc=False):
    """The base of everything that is sent. None is part of a cycle, so the collector skips them."""


class Address(NamedTuple):
    host: Name  # an IP address, or for a local cluster the folder of its sockets
    port: Port


class Peer(Wire, frozen=True):  # type: ignore[misc]
    id: NodeId
    name: Name
    address: Address


class Blob(Wire, frozen=True):  # type: ignore[misc]
    """Immutable bytes, known by their content."""

    digest: Digest
    size: Count


class FileRange(NamedTuple):
    path: bytes
    start: Count
    size: Count


Extent = bytes | FileRange


class LocalBlob(NamedTuple):
    """A blob that is on this machine."""

    blob: Blob
    extents: list[Extent]


class Source(Wire):
    """Where to get a blob, and the right to."""

    blob: Blob
    holder: Count  # an index into the `peers` beside it
    ticket: bytes


class TaskKind(IntEnum):
    SURVEY = 0  # list and split one car's shared files
    MAP = 1
    MERGE = 2  # combine the outputs of one car's maps
    REDUCE = 3


class TaskId(NamedTuple):
    kind: TaskKind
    number: Count

    def __str__(self) -> str:
        return f"{self.kind.name.lower()} {self.number}"


class Split(Wire):
    """The input of one map."""

    blob: Blob
    weight: Count = 1  # bytes or records, to compare it with the job's other splits
    car: NodeId = ""  # the only worker that can read it
    order: tuple[Count, Name] = (0, "")  # its place in the input, ahead of its number
    continues: bool = False  # the file of the split before it


class JobSpec(Wire):
    """What the broker and the worker daemons know of a job. The rest is in its program."""

    name: Name = ""
    sender: Name = ""
    python: Annotated[str, Meta(pattern=r"\A\d{1,2}\.\d{1,2}\Z")] = "3.11"
    requirements: tuple[Text, ...] = ()
    shares: tuple[Name, ...] = ()
    remote: bool = False  # whether its bytes cross a network
    merge: bool = False  # combine each car's outputs before they are sent
    task_timeout: Seconds = 600
    skips: Count = 0
    wait: Seconds = 30
    partial: bool = False


class Skipped(NamedTuple):
    """A record that the job left out."""

    where: Text
    record: Text
    error: Text


class Assignment(Wire):
    """One attempt at a task."""

    attempt: Count
    job: JobId
    task: TaskId
    spec: JobSpec
    reducers: Annotated[int, Meta(ge=1, le=limits.MAX_REDUCERS)]
    peers: list[Peer]
    program: list[Source]
    inputs: list[Source]
    input_version: Count = 0  # stands for the versions of the maps that `inputs` come from
    careful: bool = False  # the task has failed before: go record by record
    crashed: bool = False  # and not by an exception
    skip: dict[Count, Skipped] = {}  # by position in the task
    counts: list[Count] = []  # for a merge: how many of `inputs` are of each partition


class Phase(IntEnum):
    FETCHING = 0
    WAITING = 1  # for a slot
    RUNNING = 2


class Progress(Wire):
    attempt: Count
    job: JobId
    task: TaskId
    input_version: Count
    phase: Phase
    done: Annotated[float, Meta(ge=0, le=1)]  # of this phase


class Cause(IntEnum):
    RAISED = 0
    INPUT = 1
    DIED = 2
    LIMIT = 3  # of time, or one that the worker's owner set
    UNFIT = 4  # this worker can't run the job: its disk is full, say
    DAMAGED = 5  # a blob is gone, or isn't what its digest says
    UNREACHABLE = 6
    ABSENT = 7  # the disk of one of this car's shares isn't mounted
    PROGRAM = 8  # the job's functions can't give the plain loop's result, on any try


class Fault(Wire):
    cause: Cause
    error: Text
    where: Text = ""
    record: Text = ""
    traceback: Text = ""
    position: Count | None = None  # of the record, within its task
    holder: NodeId = ""  # of the blob that is damaged or out of reach
    digest: bytes = b""


class FileTally(Wire):
    """What an attempt made of its part of one file."""

    name: Text
    good: Count
    bad: Count  # Those that a power cut spoiled are in neither.
    first_bad: Skipped | None


class Tally(Wire):
    """What an attempt counted."""

    counters: Annotated[dict[Text, int | float], Meta(max_length=limits.MAX_COUNTERS)] = {}
    skipped: list[Skipped] = []
    records: Count = 0
    read: Count = 0  # bytes
    files: list[FileTally] = []  # when skipping: those with bad records, or with other parts


class Outcome(Wire):
    """How an attempt ended: with blobs, or with a fault."""

    attempt: Count
    job: JobId
    task: TaskId
    input_version: Count
    blobs: list[Blob]  # one for each partition from a map or a merge, else just one
    tally: Tally
    fault: Fault | None = None
    seconds: Seconds = 0  # spent running
    fetched: Count = 0  # bytes
