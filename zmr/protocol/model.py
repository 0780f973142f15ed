"""The nouns that messages are made of: blobs, jobs, tasks, attempts and how they end."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct, field, msgpack
from xxhash import xxh3_64_intdigest

from zmr.protocol import limits

Count = Annotated[int, Meta(ge=0, le=limits.MAX_COUNT)]
Seconds = Annotated[float, Meta(ge=0, le=1e12)]
RoundTrip = Annotated[float, Meta(ge=0, le=limits.LONGEST_ROUND_TRIP)]  # to the broker, in seconds
Digest = Annotated[bytes, Meta(min_length=16, max_length=16)]
AnyDigest = Annotated[bytes, Meta(max_length=16)]  # or none
JobId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{1,32}\Z")]  # It also names a folder.
Name = Annotated[str, Meta(max_length=200)]
Text = Annotated[str, Meta(max_length=100_000)]
Labels = Annotated[dict[Name, Name], Meta(max_length=limits.MAX_LABELS)]
Port = Annotated[int, Meta(ge=0, le=65535)]
# A name, extras, versions and a marker: never a path, a URL or an option.
REQUIREMENT = r"[A-Za-z0-9][\w.-]* *(\[[\w,. -]*\])?[\w <>=!~.*+,()-]*(;[\w <>=!~.'\"()-]+)?"

# A node is a worker or a client. Its id is its public key, which for a client is followed by a
# suffix, since many processes share one machine's key.
NodeId = Name
KEY_LENGTH = 64  # in hex


class Wire(Struct, array_like=True, gc=False):
    """The base of everything that is sent. None is part of a cycle, so the collector skips them."""


class Address(NamedTuple):
    host: Name  # an IP address, or for a local cluster the folder of its sockets
    port: Port

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return self.host.startswith("127.") or self.host == "::1"


class Peer(Wire, frozen=True):  # type: ignore[misc]
    id: NodeId
    name: Name
    address: Address  # as the broker sees it
    other_hosts: tuple[Name, ...] = ()  # at which a neighbour may reach it, on the same port
    needs_relay: bool = False  # as a rule, though a neighbour may not
    round_trip: RoundTrip = 0


# Blobs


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
    """A blob that is on this machine, in memory or in files."""

    blob: Blob
    extents: list[Extent]


class Source(Wire):
    """Where to get a blob, and the right to."""

    blob: Blob
    holder: Count  # an index into the `peers` beside it
    ticket: bytes


# Jobs


class StepSpec(Wire, kw_only=True):
    """One map function with its reduce: a `zmr.stage`, or the call that ends the job."""

    per_car: bool = False
    combines: bool = False


class CarChoice(Wire, kw_only=True):
    """`cars=`. With neither names nor labels, it fits every car."""

    names: list[Name] = []
    labels: dict[Name, list[Name]] = {}  # A car must have each label, with one of its values.

    def fits(self, name: str, labels: Mapping[str, str]) -> bool:
        is_named = not self.names or name in self.names
        return is_named and all(labels.get(key) in values for key, values in self.labels.items())


class JobSpec(Wire, kw_only=True):
    """What the broker and the worker daemons know of a job. The rest is in its program."""

    name: Name = ""
    sender: Name = ""
    python: Annotated[str, Meta(pattern=r"\A\d{1,2}\.\d{1,2}\Z")] = "3.11"
    requirements: tuple[Text, ...] = ()
    steps: Annotated[tuple[StepSpec, ...], Meta(min_length=1, max_length=limits.MAX_STEPS)] = (
        StepSpec(),
    )
    shares: tuple[Name, ...] = ()
    has_splits: bool = True  # Some of its inputs come from the owner, and not from shares.
    remote: bool = False  # Its bytes cross a network.
    task_timeout: Seconds = 600
    skips: Count = 0  # how many bad records it may skip
    wait: Seconds = 30
    partial: bool = False
    cars: CarChoice = field(default_factory=CarChoice)
    detached: bool = False
    every: Seconds = 0  # between a detached job's rounds; with 0, only when they are asked for
    sender_key: Name = ""  # of the client that handed a detached job to the keeper
    if_lacking: tuple[Text, ...] = ()  # more requirements, for a worker without those packages
    libraries: tuple[Name, ...] = ()  # Those that it uses, of the ones in `libraries.PRELOADED`.
    library_settings: dict[Name, Text] = {}  # from the environment of a local cluster's caller
    answer_for: Name = ""  # the id of another job, if this one only reduces that one's parts

    @property
    def has_rounds(self) -> bool:
        """Each car keeps the job, with each file's output, to bring its part up to date."""
        return self.detached and bool(self.shares)

    @property
    def first_fleet_step(self) -> int:
        """The first step that reduces over all cars. Its map still runs on each of them."""
        return sum(step.per_car for step in self.steps[:-1])


class Split(Wire, kw_only=True):
    """The input of one of a job's first maps."""

    blob: Blob
    weight: Count = 1  # bytes or records, to compare it with the job's other splits
    path: Count = 0  # the place of its path among the reader's, for the order of values
    continues: bool = False  # It takes up the file of the split before it.


class Skipped(NamedTuple):
    """A record that the job left out."""

    where: Text
    record: Text
    error: Text


# Tasks and attempts


class TaskKind(IntEnum):
    MAP = 0
    REDUCE = 1
    MERGE = 2  # Combine the outputs of several maps that happen to be on one worker.
    PART = 3  # All of one car's work on its shares, which the car runs as a job of its own.
    LIST = 4  # The first task of a part, which lists and splits the car's files.
    PACK = 5  # The last, which joins the outputs of all its maps.


class TaskId(NamedTuple):
    kind: TaskKind
    number: Count
    step: Count = 0

    def __str__(self) -> str:
        name = f"{self.kind.name.lower()} {self.number}"
        return f"{name} of step {self.step + 1}" if self.step else name


class Retry(Wire, kw_only=True):
    """What an attempt is told of the failures before it. It then goes record by record."""

    crashed: bool = False  # The last one was no exception, but a death or an overrun.
    skip: dict[Count, Skipped] = {}  # by position in the task


class Assignment(Wire, kw_only=True):
    """The order for one attempt at a task."""

    attempt: Count
    job: JobId
    task: TaskId
    spec: JobSpec
    partitions: Annotated[int, Meta(ge=1)]  # of its output
    peers: list[Peer]
    program: list[Source]
    inputs: list[Source]
    input_version: Count = 0
    retry: Retry | None = None
    groups: list[Count] = []  # for a merge or a pack: how many of `inputs` make each partition
    wall_time: Seconds = 0  # the broker's, from which a car dates its part
    car: Name = ""  # what the fleet calls the car of a part, which begins the names of its files
    refresh: Count = 0  # It grows each time that a detached job's cars are asked again.

    @property
    def concatenates(self) -> bool:
        """With no combiner, a pack's partitions are just its inputs, end to end."""
        return self.task.kind is TaskKind.PACK and not self.spec.steps[self.task.step].combines


class Phase(IntEnum):
    FETCHING = 0
    WAITING = 1  # for a slot
    RUNNING = 2


class PartProgress(Wire, kw_only=True):
    """How far a car has got with its part."""

    maps: Count = 0
    mapped: Count = 0
    running: Count = 0
    records: Count = 0
    bytes_read: Count = 0
    blocked: Text = ""  # why it can't read its shares just now


class Progress(Wire, kw_only=True):
    attempt: Count
    job: JobId
    task: TaskId
    input_version: Count = 0
    phase: Phase
    done: Annotated[float, Meta(ge=0, le=1)] = 0  # of this phase
    seconds: Seconds = 0  # of work that it has behind it
    part: PartProgress | None = None


class Cause(IntEnum):
    RAISED = 0
    INPUT = 1
    DIED = 2
    LIMIT = 3  # of time, or one that the worker's owner set
    UNFIT = 4  # This worker can't run the job: its disk is full, say.
    DAMAGED = 5  # A blob is gone, or isn't what its digest says.
    UNREACHABLE = 6
    UNMOUNTED = 7  # The disk of one of this car's shares isn't there.
    PROGRAM = 8  # The job's functions can't give the plain loop's result, on any try.
    CHANGED = 9  # A file isn't what it was when it was listed.
    FLEET = 10  # The job lacks a car, a worker or its client.


class Fault(Wire):
    cause: Cause
    error: Text
    where: Text = ""
    record: Text = ""
    traceback: Text = ""
    position: Count | None = None  # of the record, within its task
    holder: NodeId = ""  # of the blob that is damaged or out of reach
    digest: AnyDigest = b""


class FileTally(Wire, kw_only=True):
    """What an attempt made of its piece of one file."""

    name: Text
    good: Count
    bad: Count  # Those that a power cut spoiled are in neither.
    first_bad: Skipped | None


class Fill(Wire, kw_only=True):
    """Something that a task's function has put in a memo, or in a variable that was empty."""

    variable: Name
    key: bytes  # Both are digests.
    value: bytes


class Tally(Wire, kw_only=True):
    """What an attempt counted."""

    counters: dict[Text, int | float] = {}
    skipped: list[Skipped] = []
    records: Count = 0
    read: Count = 0  # bytes
    files: list[FileTally] = []  # when skipping: those with bad records, or with other pieces
    filled: list[Fill] = []  # a sample, to compare with other tasks'


class PartSummary(Wire, kw_only=True):
    """What the broker learns of a finished part, however many files went into it."""

    paths: list[Count]  # The part has a blob for each partition of each of these, in this order.
    matched: list[Count]  # the reader's paths that matched any file on the car
    files: Count = 0
    size: Count = 0
    as_of: Seconds = 0  # when the car listed its files, by the broker's wall clock
    maps: Count = 0
    reduces: Count = 0
    attempts: Count = 0
    retries: Count = 0


class Outcome(Wire, kw_only=True):
    """How an attempt ended: with blobs, or with a fault."""

    attempt: Count
    job: JobId
    task: TaskId
    input_version: Count = 0
    blobs: list[Blob]  # one for each partition
    tally: Tally
    fault: Fault | None = None
    seconds: Seconds = 0  # spent running
    fetched: Count = 0  # bytes
    part: PartSummary | None = None

    def fingerprint(self) -> int:
        return xxh3_64_intdigest(msgpack.encode(self))


class Round(Wire, kw_only=True):
    """How one car's round of a detached job ended: with a part, or with a fault."""

    series: Count  # It is new whenever the car begins the job from nothing.
    number: Count  # within the series
    refresh: Count  # that of the order which it answers
    as_of: Seconds
    content: AnyDigest = b""  # the digest of the part's `Outcome`, which names its blobs
    fault: Fault | None = None
