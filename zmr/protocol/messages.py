"""Every message. Any of them may be lost, repeated or late, so each restates a whole state.

Machines of different releases work together while their `VERSION` is the same. A `Wire` travels as
a list of its fields, and a reader passes over those that it doesn't know. So a field may be added
at the end, if it has a default and a machine that ignores or drops it still gives the right result.
Any other change needs a new `VERSION`, and so does one to a program, a split or a block that the
other release would misread.

`Ping`, `Hello`, `Unknown` and `Refused` may only ever grow, whatever the version, and a report
always begins with its session. That is how a machine that is too old or too new is told so.
"""

from enum import StrEnum
from typing import Annotated, NamedTuple

from msgspec import Meta, field

from zmr.protocol import limits
from zmr.protocol.model import (
    Address,
    Assignment,
    Blob,
    Count,
    Digest,
    Extent,
    Fault,
    JobId,
    JobSpec,
    Labels,
    Name,
    NodeId,
    Outcome,
    Peer,
    Port,
    Progress,
    RoundTrip,
    Seconds,
    Skipped,
    Source,
    Split,
    Text,
    Wire,
)

VERSION = 6
PROBE_JOB = "0"
LOG = 3  # the stream of log records, after standard output and standard error
ShareName = Annotated[str, Meta(pattern=r"\A\w[\w.-]{0,63}\Z")]


class Message(Wire, tag=True):
    pass


class Role(StrEnum):
    WORKER = "worker"
    CLIENT = "client"
    STANDBY = "standby"


# Joining


class Ping(Message):
    """Is a broker serving here? It answers with the same, if its own rank sorts first."""

    rank: Name = "~"  # a serving standby's is its key; the first broker's is empty


class Machine(Wire):
    """What a worker says about itself."""

    name: Name
    slots: Annotated[int, Meta(ge=1, le=4096)] = 1
    shares: Annotated[tuple[ShareName, ...], Meta(max_length=256)] = ()
    python: Name = ""
    sandbox: Name = "none"
    version: Name = ""
    labels: Labels = {}


class Member(Wire, kw_only=True):
    """What the broker remembers of a worker or a standby."""

    role: Role
    name: Name
    shares: tuple[ShareName, ...]
    address: Address
    removed: bool = False
    revision: Count = 0  # so that of two brokers' copies, the later is kept
    labels: Labels = {}
    protocol: Count = 0  # These two are of its last hello. With 0, they aren't known.
    version: Name = ""


class Hello(Message, kw_only=True):
    """Start a session, in which the broker assumes nothing from an earlier one."""

    version: Annotated[int, Meta(ge=1, le=limits.MAX_COUNT)]
    session: Count
    role: Role
    token: bytes  # the token's secret
    ticket_key: Annotated[bytes, Meta(max_length=64)]  # signs the tickets for this node's blobs
    machine: Machine
    hosts: Annotated[tuple[Name, ...], Meta(max_length=limits.MAX_HOSTS)] = ()  # all its own
    was_welcomed: bool = False  # It only says where it is now, and opens no session.


class Welcome(Message, kw_only=True):
    session: Count
    name: Name
    members_hash: Count = 0  # of all that follows, which reports repeat
    standbys: list[Address] = []
    removed: list[NodeId] = []
    keeper: NodeId = ""  # A standby has none, and nor has a local cluster.
    behind_nat: bool = False
    known: list[int] = []  # the fingerprints of this worker's outcomes that the broker still has


class Unknown(Message):
    """The broker has no such session: say hello again."""

    session: Count


class Refused(Message):
    reason: Text
    session: Count | None = None  # the only one that is refused, if not all of a key's are
    is_mismatch: bool = False  # An upgrade of one or the other will mend it.


class Deferred(Message):
    """The broker can't admit this node just now. It should go on saying hello."""

    reason: Text


class Goodbye(Message):
    session: Count


# For two peers to find each other


class Call(Message, kw_only=True):
    """This node is dialling that peer."""

    session: Count
    peer: NodeId
    by_relay: bool
    dial_back: bool = False  # The peer will soon have something to answer.


class Called(Message, kw_only=True):
    """The broker's word of a `Call`: to the peer, and to the caller too if it needs a ticket."""

    peer: Peer
    is_mine: bool  # This node is the caller.
    ticket: Name = ""  # for its end of a stream through the relay
    relay_port: Port = 0
    dial_back: bool = False


# Between a worker and the broker


class Printed(Wire, kw_only=True):
    number: Count
    job: JobId
    stream: Annotated[int, Meta(ge=1, le=LOG)]
    text: Annotated[str, Meta(max_length=limits.MAX_PRINTED)]
    worker: Name = ""


class Probe(Message):
    """Ask each of these peers for a blob that doesn't exist, to see whether an answer comes."""

    name: Name
    peers: list[Peer]
    blobs: list[Source]


class Probed(Wire):
    name: Name
    answered: dict[NodeId, bool]
    relayed: list[NodeId] = []  # those of them that it needed the relay for, either way


class WorkerReport(Message, kw_only=True):
    """A worker's state, and its request for work."""

    session: Count
    number: Count
    jobs: list[JobId] = []
    active: list[Progress] = []
    outcomes: list[Outcome] = []
    ended: list[Count] = []  # attempts whose outcomes went in another report, unacknowledged
    printed: list[Printed] = []
    sending: Count = 0  # peers that are reading from it
    members_hash: Count = 0
    probed: Probed | None = None
    known: list[Count] = []  # attempts whose outcomes are those that the `Welcome` listed


class WorkerOrders(Message, kw_only=True):
    session: Count
    start: list[Assignment] = []
    stop: list[Count] = []
    heard: list[Count] = []  # attempts whose outcomes need not be repeated
    printed: Count = 0  # the last `Printed` that arrived
    drop: list[JobId] = []
    keeper_edition: Count = 0  # 0 while the keeper is away
    rest: bool = False  # Its link is metered and no job needs it, so it may beat slowly.


# Between a client and the broker


class JobState(StrEnum):
    RUNNING = "running"
    FINISHED = "finished"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Stats(Wire, kw_only=True):
    """Times in seconds, counts of tasks and attempts, bytes, and who took part."""

    seconds: Seconds = 0
    map_seconds: Seconds = 0
    reduce_seconds: Seconds = 0
    maps: Count = 0
    reduces: Count = 0
    attempts: Count = 0
    retries: Count = 0
    backups: Count = 0
    records: Count = 0
    bytes_read: Count = 0
    bytes_shuffled: Count = 0
    bytes_returned: Count = 0
    bytes_moved: Count = 0
    workers: list[Name] = []
    left_out: dict[Name, Text] = {}


class Checkpoint(Wire, kw_only=True):
    """What the next broker can't learn from the workers' reports."""

    workers: list[NodeId] = []  # whose reports to wait for
    missing: list[NodeId] = []  # the cars that the job has given up on
    bad: dict[Count, dict[Count, Skipped]] = {}  # records that kill their process, by split
    stats: Stats = field(default_factory=Stats)
    round_trip: RoundTrip = 0  # the longest among those workers


class DeliveredPart(NamedTuple):
    car: NodeId
    outcome: Outcome


class JobRequest(Wire, kw_only=True):
    """The owner's side of one job."""

    job: JobId
    spec: JobSpec
    reducers: Annotated[int, Meta(ge=0, le=limits.MAX_REDUCERS)] = 0  # 0 until it is planned
    program: list[Blob] = []
    first_split: Count = 0  # the number of the first of `splits`
    splits: list[Split] = []
    total: Count | None = None  # of splits, once it is known
    results: list[Digest] = []  # those that have arrived
    first_part: Count = 0  # the place of the first of `parts` among all that it has collected
    parts: list[DeliveredPart] = []
    received: Count = 0  # bytes, which shows that a long transfer is getting somewhere
    faults: list[Fault] = []  # of its own fetches
    printed: Count = 0
    knows_cars: bool = False
    # These two are sent until a broker shows that it has the job.
    cars: dict[NodeId, Name] = {}
    checkpoint: Checkpoint | None = None
    summary_number: Count = 0  # of the `Summary` that it has been given in this session


class JobEnding(Wire):
    job: JobId
    state: JobState
    error: Text = ""


class ClientReport(Message, kw_only=True):
    """All the jobs that a client owns."""

    session: Count
    requests: list[JobRequest] = []
    endings: list[JobEnding] = []
    members_hash: Count = 0


class CarTally(Wire, kw_only=True):
    """What one car gave to a job over shares."""

    files: Count
    size: Count
    records: Count
    as_of: Seconds
    labels: Labels = {}


class Summary(Wire, kw_only=True):
    """The blobs that are the job's result, all made from one version of every earlier task."""

    results: list[Blob]
    counters: dict[Text, int | float]
    skipped: list[Skipped] = []
    missing: list[Name] = []
    stats: Stats
    cars: dict[Name, CarTally] = {}
    matched: list[Count] = []  # the reader's paths that matched a file on any car


class PartOffer(Wire, kw_only=True):
    """A finished part, for the owner to collect while its car is in range."""

    car: NodeId
    outcome: Outcome
    sources: list[Source]


class TaskCount(NamedTuple):
    """So many of so many tasks."""

    done: Count = 0
    total: Count = 0


class JobStatus(Wire, kw_only=True):
    """The broker's side of one job."""

    job: JobId
    state: JobState = JobState.RUNNING
    splits: TaskCount = TaskCount()  # Of the owner's: those that are mapped, and those known.
    maps: TaskCount = TaskCount()
    reduces: TaskCount = TaskCount()
    waiting: Text = ""  # for what
    peers: list[Peer] = []
    results: list[Source] = []
    parts: list[PartOffer] = []
    parts_heard: Count = 0  # of those that the owner has collected
    has_cars: bool = False
    cars: dict[NodeId, Name] = {}  # those that hold its shares, until the owner knows them
    checkpoint: Checkpoint | None = None
    printed: list[Printed] = []
    summary: Summary | None = None
    fault: Fault | None = None
    worker: Name = ""  # on which the fault was
    summary_number: Count = 0  # With no `summary`, the one of this number still holds.
    answered: TaskCount = TaskCount()  # of its cars


class ClientUpdate(Message, kw_only=True):
    session: Count
    number: Count
    slots: Count
    jobs: list[JobStatus] = []


class AdminAction(StrEnum):
    STATUS = "status"
    CANCEL = "cancel"
    REMOVE = "remove"
    PROBE = "probe"


class AdminRequest(Message, kw_only=True):
    session: Count = 0
    number: Count
    action: AdminAction
    name: Name = ""
    share: Name = ""  # to remove only this of the worker's


class AdminReply(Message):
    number: Count
    body: bytes = b""
    error: Text = ""


# Between the keeper and the others


class Mail(Message, kw_only=True):
    """For the broker to pass on unread. `mail.py` has what it may hold."""

    session: Count
    body: bytes
    to: NodeId = ""  # Only the keeper says. All others write to the keeper.


class Forwarded(Message, kw_only=True):
    session: Count
    number: Count  # in the order in which the broker got them
    sender: Peer
    role: Role
    body: bytes
    roster_revision: Count  # The keeper can't judge mail from a roster that it has yet to get.
    roster_is_settled: bool  # No car has just brought a new share or label.


class DetachedStatus(Wire, kw_only=True):
    """A detached job, as `zmr status` shows it."""

    job: JobId
    spec: JobSpec
    started: Seconds
    state: JobState
    seconds: Seconds | None  # that it took, if it has come to rest
    waiting: Text
    error: Text
    cars: TaskCount  # those in `answered_at`, of those chosen
    missing: list[Name]  # those with no part in
    troubles: dict[Name, Text]  # why some cars haven't answered
    working: dict[NodeId, float]  # the cars that are in a round, and how far each is
    answer_job: str  # the job that is working out its answer just now, if any
    stats: Stats  # This and the next three are of its latest answer.
    counters: dict[Text, int | float]
    skipped: Count
    first_skipped: list[Skipped] = []
    asked_at: Seconds = 0  # when it started, or was last refreshed
    deadline: Seconds = 0  # when `result()` stops waiting for cars, if it is waiting and ever does
    as_of: dict[Name, Seconds] = {}  # of each car's part
    answered_at: dict[Name, Seconds] = {}  # for the cars whose part is from after `asked_at`
    failed: list[Name] = []
    is_complete: bool = False  # `result()` does without any car that has yet to answer.
    worked_out: Seconds = 0  # when its latest answer was, if it has one
    is_up_to_date: bool = True  # That answer has all of the present parts, and no others.


class KeeperReport(Message, kw_only=True):
    """The keeper also sends a `ClientReport`, as the owner of the jobs that make its answers."""

    session: Count
    number: Count
    edition: Count  # It changes whenever a car may have something new to hear.
    roster_revision: Count | None  # of its copy
    jobs: list[DetachedStatus] | None = None  # sent until the broker has them


class KeeperUpdate(Message, kw_only=True):
    session: Count
    jobs_heard: Count  # the number of the last report that had them
    roster_revision: Count
    members: dict[NodeId, Member] | None = None  # unless the keeper has this revision


# Between a standby and the broker


class Follow(Message, kw_only=True):
    session: Count
    members_hash: Count
    replica_hash: Count  # of the replica that it has
    members: dict[NodeId, Member] = {}  # its own roster, until it has a replica in this session


class Replica(Message, kw_only=True):
    """All that a standby needs, or just its hash if the standby has that."""

    session: Count
    replica_hash: Count
    secret: Name = ""
    tokens: dict[Role, bytes] = {}
    members: dict[NodeId, Member] = {}


# Between peers


class ChunkRequest(Message, kw_only=True):
    job: JobId
    digest: Digest
    ticket: bytes
    start: Count
    size: Annotated[int, Meta(ge=1, le=limits.MAX_CHUNK)]
    compress: bool = False  # the link is slow enough for compression to pay
    redial: bool = False  # no answer came: the way back may be dead
    nearby: bool = False  # A `BlobNearby` will do for an answer.


class BlobNearby(Message, kw_only=True):
    """Where a blob lies, for a reader in the same local cluster."""

    job: JobId
    digest: Digest
    extents: list[Extent]


class BlobChunk(Message, kw_only=True):
    job: JobId
    digest: Digest
    start: Count
    data: memoryview
    compressed: bool = False


class BlobMissing(Message):
    job: JobId
    digest: Digest


ToBroker = (
    Ping
    | Hello
    | Goodbye
    | WorkerReport
    | ClientReport
    | AdminRequest
    | Follow
    | Mail
    | KeeperReport
    | Call
)
FromBroker = (
    Ping
    | Welcome
    | Unknown
    | Refused
    | Deferred
    | WorkerOrders
    | ClientUpdate
    | Probe
    | AdminReply
    | Replica
    | Forwarded
    | KeeperUpdate
    | Called
)
BetweenPeers = ChunkRequest | BlobChunk | BlobNearby | BlobMissing
