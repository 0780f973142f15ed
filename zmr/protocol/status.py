"""What a fleet is doing. The page, the JSON, `zmr status` and the metrics all read this one model.

It travels as JSON, and the broker stores its jobs that way. So a field may be added if it has a
default, and those that docs/status.md names keep their meaning. Users' text in it has been made fit
to show. Times are ISO 8601, by the broker's clock.
"""

from enum import StrEnum

from msgspec import Struct, field

from zmr.protocol.messages import JobState

Time = str


class WorkerState(StrEnum):
    IDLE = "idle"
    BUSY = "busy"
    LATE = "late"
    LOST = "lost"
    TOO_OLD = "too old"
    TOO_NEW = "too new"


class Absence(StrEnum):
    """How a worker that is lost went away. Only the last is a cause for concern."""

    LEFT = "left"  # It said goodbye.
    OFF = "off"
    FAILED = "failed"  # It vanished while it held tasks.


class ActiveTask(Struct, kw_only=True):
    job: str
    task: str
    doing: str  # fetching, waiting or running
    done: float
    backup: bool = False


class Worker(Struct, kw_only=True):
    """For one that is away, this is as it was last seen."""

    name: str
    state: WorkerState
    absence: Absence | None = None
    heard: float | None = None  # seconds ago
    last_seen: Time | None = None
    address: str = ""
    slots: int = 1
    shares: tuple[str, ...] = ()
    labels: dict[str, str] = {}
    python: str = ""
    sandbox: str = ""
    version: str = ""
    mismatch: str | None = None  # why it is too old or too new
    route: str | None = None  # direct or relay
    behind_nat: bool | None = None
    round_trip: float | None = None  # only while it is on
    tasks: list[ActiveTask] = []
    sending: int = 0  # to so many peers
    held: list[str] = []  # when it vanished
    owes: list[str] = []  # the ids of the jobs that it has yet to answer

    @property
    def is_on(self) -> bool:
        return self.state in (WorkerState.IDLE, WorkerState.BUSY)

    @property
    def condition(self) -> str:
        """The one word that a person is shown."""
        return (self.absence or self.state).value


class Standby(Struct, kw_only=True):
    name: str
    ready: bool
    serving: bool = False  # It stands in for the first broker, and this status is its own.
    last_seen: Time | None = None
    behind_nat: bool = False
    version: str = ""
    mismatch: str | None = None


class TaskCounts(Struct, kw_only=True):
    unassigned: int = 0
    assigned: int = 0
    running: int = 0
    finished: int = 0

    @property
    def total(self) -> int:
        return self.unassigned + self.assigned + self.running + self.finished


class PartState(StrEnum):
    """Where one car stands in a job over shares."""

    ANSWERED = "answered"  # since the job began, or was last refreshed
    WORKING = "working"
    AWAITED = "awaited"
    FAILED = "failed"
    LEFT_OUT = "left out"


class Part(Struct, kw_only=True):
    car: str
    state: PartState
    why: str = ""  # it hasn't answered
    done: float | None = None  # of the work that it is doing now
    as_of: Time | None = None  # of the part that the job has from it
    answered: Time | None = None  # Only a detached job knows when.


class CarCounts(Struct, kw_only=True):
    chosen: int = 0
    answered: int = 0
    working: int = 0
    failed: int = 0
    left_out: int = 0
    overdue: int = 0  # Of those that have answered, these are off, and `every` has passed since.
    oldest_part: Time | None = None

    @property
    def awaited(self) -> int:
        return self.chosen - self.answered - self.working - self.failed - self.left_out


class Span(Struct, kw_only=True):
    """One attempt, in seconds since its job began."""

    worker: str
    task: str
    start: float
    end: float
    fate: str  # or its phase, if it hasn't ended
    why: str  # retry, backup, or nothing


class SkippedRecord(Struct, kw_only=True):
    where: str
    record: str
    error: str


class Detached(Struct, kw_only=True):
    every: float | None = None
    asked: Time | None = None  # when the job began, or was last refreshed
    worked_out: Time | None = None  # when its latest answer was
    is_up_to_date: bool = True  # No part has changed since the job's figures were made.


class Job(Struct, kw_only=True):
    """A detached job's figures are those of the answer being worked out, or else of its latest."""

    id: str
    state: JobState
    name: str = ""
    sender: str = ""
    started: Time | None = None
    phase: str | None = None  # map or reduce
    waiting: str = ""  # for what
    gives_up: Time | None = None  # if it goes on waiting
    advice: str = ""
    seconds: float = 0
    seconds_left: int | None = None  # in its phase
    resumed_after: float | None = None  # seconds under earlier brokers, which its timeline lacks
    records_per_second: int = 0
    cars: CarCounts | None = None  # for a job over shares
    maps: TaskCounts = field(default_factory=TaskCounts)
    reduces: TaskCounts = field(default_factory=TaskCounts)
    retries: int = 0
    backups: int = 0
    bytes_read: int = 0
    bytes_shuffled: int = 0
    bytes_returned: int = 0
    counters: dict[str, int | float | str] = {}  # JSON has no number for "NaN" or "Infinity".
    skipped: int = 0
    skipped_records: list[SkippedRecord] = []  # the first few
    missing: list[str] = []
    left_out: dict[str, str] = {}
    error: str | None = None
    traceback: str | None = None
    failed_on: str | None = None
    detached: Detached | None = None
    # These two are large, so only the job that is asked for has them.
    timeline: list[Span] | None = None
    parts: list[Part] | None = None

    @property
    def is_kept(self) -> bool:
        """Whether the keeper has it."""
        return self.detached is not None and self.state is not JobState.CANCELLED

    @property
    def has_ended(self) -> bool:
        """A detached job that has failed goes on, since its cars may yet answer."""
        goes_on = self.is_kept and self.state is JobState.FAILED
        return not (goes_on or self.state is JobState.RUNNING)

    @property
    def is_current(self) -> bool:
        return self.is_kept or self.state is JobState.RUNNING


class FleetStatus(Struct, kw_only=True):
    time: Time = ""
    keeper_is_away: bool = False  # The detached jobs are then as it last said, or not listed.
    is_redacted: bool = False  # It was asked for without the page's secret.
    workers: list[Worker]  # by name
    standbys: list[Standby]
    jobs: list[Job]  # those that run, those that are detached, and then the past, latest first
