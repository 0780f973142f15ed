"""What the views of an ordinary job and of a detached one have in common."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice

from msgspec.structs import replace

from zmr.protocol import limits
from zmr.protocol.messages import JobState, Stats
from zmr.protocol.model import Skipped
from zmr.protocol.status import CarCounts, Job, Part, PartState, SkippedRecord, TaskCounts
from zmr.text import one_line

OFF = "it is off"
_NAMED = 5  # cars that a job waits for. More are only counted.


def job_with(
    name: str,
    *,
    stats: Stats,
    counters: Mapping[str, int | float],
    skipped: int,
    first_skipped: Iterable[Skipped],
) -> Job:
    """A running job with these figures, for the caller to fill in further."""
    records = [
        SkippedRecord(where=one_line(where), record=one_line(record), error=one_line(error))
        for where, record, error in islice(first_skipped, limits.SHOWN_SKIPS)
    ]
    return Job(
        id=name,
        state=JobState.RUNNING,
        seconds=round(stats.seconds, 2),
        records_per_second=round(stats.records / max(stats.map_seconds, 0.001)),
        retries=stats.retries,
        backups=stats.backups,
        bytes_read=stats.bytes_read,
        bytes_shuffled=stats.bytes_shuffled,
        bytes_returned=stats.bytes_returned,
        counters={one_line(key): _within_json(amount) for key, amount in counters.items()},
        skipped=skipped,
        skipped_records=records,
    )


def _within_json(amount: int | float) -> int | float | str:
    if math.isfinite(amount):
        return amount
    if math.isnan(amount):
        return "NaN"
    return "Infinity" if amount > 0 else "-Infinity"


def car_counts(parts: list[Part]) -> CarCounts:
    states = Counter(part.state for part in parts)
    return CarCounts(
        chosen=len(parts),
        answered=states[PartState.ANSWERED],
        working=states[PartState.WORKING],
        failed=states[PartState.FAILED],
        left_out=states[PartState.LEFT_OUT],
        oldest_part=min((part.as_of for part in parts if part.as_of), default=None),
    )


def awaited_cars(names: str, cars: CarCounts | None) -> str:
    return f"{cars.awaited:,} cars" if cars and cars.awaited > _NAMED else names


def at_rest(job: Job) -> Job:
    """Without all that is only true of a job while it runs."""

    def stopped(tasks: TaskCounts) -> TaskCounts:
        return TaskCounts(finished=tasks.finished, unassigned=tasks.total - tasks.finished)

    def idle(part: Part) -> Part:
        is_working = part.state is PartState.WORKING
        return Part(car=part.car, state=PartState.AWAITED) if is_working else part

    return replace(
        job,
        phase=None,
        waiting="",
        gives_up=None,
        advice="",
        seconds_left=None,
        cars=job.cars and replace(job.cars, working=0),
        maps=stopped(job.maps),
        reduces=stopped(job.reduces),
        parts=job.parts and list(map(idle, job.parts)),
    )
