"""A detached job, from what the keeper has said of it."""

from zmr.core.broker.members import Membership
from zmr.core.broker.view import figures
from zmr.protocol.messages import DetachedStatus
from zmr.protocol.status import CarCounts, Detached, Job, Part, PartState, TaskCounts
from zmr.text import iso_time, one_line, printable


def job(
    kept: DetachedStatus, *, answering: Job | None, keeper_is_away: bool, members: Membership
) -> Job:
    """`answering` is the job that is working out its answer, if one is."""
    shown = answering or _latest_answer(kept)
    shown.id = kept.job
    shown.name = one_line(kept.spec.name)
    shown.sender = one_line(kept.spec.sender)
    shown.started = iso_time(kept.started)
    shown.state = kept.state
    age = max(members.wall_time - kept.started, 0)
    shown.seconds = round(age if kept.seconds is None else kept.seconds, 2)
    shown.resumed_after = None
    shown.gives_up = iso_time(kept.deadline) if kept.deadline else None
    shown.missing = kept.missing
    shown.left_out = {name: one_line(why) for name, why in kept.troubles.items()}
    shown.error = printable(kept.error, 4000) or None
    shown.detached = Detached(every=kept.spec.every or None, asked=iso_time(kept.asked_at))
    shown.cars = _car_counts(kept, members) if kept.spec.shares else None
    waiting = kept.waiting and figures.awaited_cars(kept.waiting, shown.cars)
    if waiting != kept.waiting and shown.waiting:
        waiting += f", and {shown.waiting} to reduce on"
    if keeper_is_away:
        waiting = "the keeper"
    if waiting:
        shown.waiting = waiting
        shown.advice = f"Waiting for {waiting}."
        shown.seconds_left = None
    return shown


def _latest_answer(kept: DetachedStatus) -> Job:
    shown = figures.job_with(
        kept.job,
        stats=kept.stats,
        counters=kept.counters,
        skipped=kept.skipped,
        first_skipped=kept.first_skipped,
    )
    shown.records_per_second = 0  # The cars mapped them in their own time.
    shown.maps = TaskCounts(finished=kept.stats.maps)
    shown.reduces = TaskCounts(finished=kept.stats.reduces)
    return shown


def _car_counts(kept: DetachedStatus, members: Membership) -> CarCounts:
    """The same as a count of `parts`, without a look at every car."""
    failed = set(kept.failed)
    working = _working(kept, members).keys() - failed
    return CarCounts(
        chosen=kept.cars.total,
        answered=kept.cars.done - len(failed & kept.answered_at.keys()),
        working=sum(name not in kept.answered_at for name in working),
        failed=len(failed),
        oldest_part=iso_time(min(kept.as_of.values())) if kept.as_of else None,
    )


def _working(kept: DetachedStatus, members: Membership) -> dict[str, float]:
    """How far each car that is in a round has got, by name."""
    present = members.workers.by_id
    return {
        present[car].name: round(done, 2) for car, done in kept.working.items() if car in present
    }


def owing(kept: DetachedStatus) -> list[str]:
    """The names of the cars that have yet to give a part, since the job began or was refreshed."""
    return [*kept.missing, *(kept.as_of.keys() - kept.answered_at.keys())]


def parts(kept: DetachedStatus, members: Membership) -> list[Part]:
    failed = set(kept.failed)
    working = _working(kept, members)
    present = {node.name for node in members.workers.by_id.values()}
    found = []
    for name in sorted([*kept.as_of, *kept.missing]):
        part = Part(car=name, state=PartState.AWAITED, done=working.get(name))
        if name in kept.as_of:
            part.as_of = iso_time(kept.as_of[name])
        if name in kept.troubles:
            part.why = one_line(kept.troubles[name])
        if name in failed:
            part.state = PartState.FAILED
        elif name in kept.answered_at:
            part.state = PartState.ANSWERED
            part.answered = iso_time(kept.answered_at[name])
        elif name in working:
            part.state = PartState.WORKING
        elif name in present:
            part.why = part.why or "it is on, and its part has yet to arrive"
        else:
            part.why = f"{figures.OFF}; {part.why}" if part.why else figures.OFF
        found.append(part)
    return found
