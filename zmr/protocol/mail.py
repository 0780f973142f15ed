"""What the keeper says with cars and with clients. The broker passes it on unread.

Any of it may be lost, repeated or late, so the car or the client says it again until the answer
shows that there is no need. Whoever offers a blob here writes the ticket for it.
"""

from enum import StrEnum
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, msgpack

from zmr.protocol import limits
from zmr.protocol.messages import JobState, Message, Summary, TaskCount
from zmr.protocol.model import (
    Assignment,
    Blob,
    Count,
    Fault,
    JobId,
    JobSpec,
    Name,
    Progress,
    Round,
    Seconds,
    Source,
    Text,
    Wire,
)

# Between a car and the keeper


class PartReport(Wire, kw_only=True):
    job: JobId
    refresh: Count | None  # that of its latest order; None asks for one
    progress: Progress | None = None  # of the round that is running
    trouble: Text = ""  # why it can't get the program
    round: Round | None = None  # its latest, until it has a receipt
    sources: list[Source] = []  # that round's `Outcome`, and then the blobs that this names


class CarReport(Message, kw_only=True):
    """All the detached jobs that a car has."""

    session: Count
    number: Count
    shares: tuple[Name, ...]
    parts: list[PartReport]


class Receipt(Wire, kw_only=True):
    """The round is on the keeper's disk, or else the car must make its part again."""

    job: JobId
    series: Count
    number: Count
    damaged: bool = False


class CarOrders(Message, kw_only=True):
    session: Count  # This and the number are those of the report.
    number: Count
    edition: Count
    wall_time: Seconds
    start: list[Assignment] = []
    drop: list[JobId] = []
    receipts: list[Receipt] = []
    no_room: list[JobId] = []  # for the parts that it offers of these


# Between a client and the keeper

# It names a folder, and must leave room for the ids of its answers.
DetachedId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{1,16}\Z")]


class OwnName(Wire, kw_only=True):
    """Where the submitting script had one of `Codec.own`, for a caller who attaches later."""

    module: Text
    name: Text
    fields: list[Text] = []  # of a named tuple or a dataclass; an enum's members
    is_class: bool = True  # or else a marker, such as `MISSING = object()`


class JobDescription(Wire, kw_only=True):
    """A detached job's *bundle* is one blob: its program, its splits, and a list of those."""

    spec: JobSpec
    reducers: Annotated[int, Meta(ge=1, le=limits.MAX_REDUCERS)]
    program: Annotated[list[Blob], Meta(min_length=1)]
    index_size: Count  # of that list
    shared_paths: dict[Count, Text]
    own: list[OwnName] = []
    modules: list[Text] = []  # the user's, by top-level name
    module_classes: list[OwnName] = []  # those in them that have fields


class Request(StrEnum):
    KEEP = "keep"
    DESCRIBE = "describe"
    STATUS = "status"
    SO_FAR = "so far"
    RESULT = "result"
    REFRESH = "refresh"
    CANCEL = "cancel"


class Question(Message, kw_only=True):
    number: Count = 0
    request: Request
    job: DetachedId = "0"
    name: Name = ""  # or id, of a job to describe
    description: JobDescription | None = None  # These two are of a job to keep.
    bundle: Source | None = None
    damaged: bool = False  # The answer that it was offered couldn't be read.


class Answer(Wire, kw_only=True):
    """A result, for the client to fetch."""

    job: JobId  # the one that worked it out, under which the keeper holds its blobs
    summary: Summary
    sources: list[Source]


class Reply(Message, kw_only=True):
    number: Count
    final: bool = True  # If not, the client should go on asking.
    job: Name = ""
    state: JobState = JobState.RUNNING
    cars: TaskCount = TaskCount()
    waiting: Text = ""  # for what
    description: JobDescription | None = None
    answer: Answer | None = None
    fault: Fault | None = None
    worker: Name = ""  # on which the fault was
    life: Count = 0  # It changes when the keeper restarts, which voids its tickets.


Body = TypeVar("Body", CarReport, CarOrders, Question, Reply)


def read(body: bytes, kind: type[Body]) -> Body | None:
    """None if it is anything else."""
    try:
        return msgpack.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeError):
        return None
