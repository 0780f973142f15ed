"""What a worker and its task process say to each other."""

import struct
from enum import IntEnum
from typing import Annotated

from msgspec import Meta, msgpack

from zmr.protocol.model import Count, Fault, LocalBlob, Skipped, Tally, TaskId, Wire

LENGTH = struct.Struct("<I")
NOTE = struct.Struct(
    "<Bqq"
)  # a `ForkNote`, the worker's number for a process, and its pid or status


class ForkNote(IntEnum):
    """Between a worker and its nursery."""

    START = 0
    KILL = 1
    STARTED = 2
    ENDED = 3


def framed(message: Wire) -> bytes:
    data = msgpack.encode(message)
    return LENGTH.pack(len(data)) + data


class ProcessSetup(Wire):
    """Binds a fresh process to one job, for good."""

    folder: bytes  # the job's
    worker: str
    slots: int
    shares: dict[str, bytes]
    budget: int
    guest: bool = False  # on another system's worker, whose folder and path it keeps
    memory: int = 0  # with `disk`, the owner's limits; 0 for none at all
    disk: int = 0
    sandbox: str = ""  # the mechanism
    packages: bytes = b""  # the folder of the job's environment
    python: bytes = b""  # its interpreter, if that is another
    readable: list[bytes] = []  # what those two need


class TaskOrder(Wire):
    attempt: Count
    task: TaskId
    program: list[LocalBlob]
    inputs: list[LocalBlob]
    reducers: int
    counts: list[int] = []  # see `Assignment`
    careful: bool = False
    crashed: bool = False
    skips: int = 0  # how many records may be skipped
    skip: dict[int, Skipped] = {}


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
