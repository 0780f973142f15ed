"""A detached job, from what the keeper has said of it."""

from zmr.core.broker.members import Membership
from zmr.core.broker.view import figures
from zmr.protocol.messages import DetachedStatus, JobState
from zmr.protocol.status import CarCounts, Detached, Job, Part, PartState, TaskCounts
from zmr.text import iso_time, one_line, printable

_OVERDUE = f"a newer part is due, but {figures.OFF}"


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
    shown.detached = Detached(
        every=kept.spec.every or None,
        asked=iso_time(kept.asked_at),
        worked_out=iso_time(kept.worked_out) if kept.worked_out else None,
        is_up_to_date=kept.is_up_to_date or answering is not None,
    )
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


def cancelled(kept: DetachedStatus, members: Membership) -> Job:
    """For the history, once the keeper no longer lists it."""
    shown = job(kept, answering=None, keeper_is_away=False, members=members)
    shown.state = JobState.CANCELLED
    shown.error = None
    shown.parts = parts(kept, members)
    shown.timeline = []
    return figures.at_rest(shown)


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
    """The same as a count of `parts`, which are slow to make."""
    failed = set(kept.failed)
    working = _working(kept, members).keys() - failed
    counts = CarCounts(
        chosen=kept.cars.total,
        answered=kept.cars.done - len(failed & kept.answered_at.keys()),
        working=sum(name not in kept.answered_at for name in working),
        failed=len(failed),
        overdue=len(_overdue(kept, members) - failed),
        oldest_part=iso_time(min(kept.as_of.values())) if kept.as_of else None,
    )
    if kept.is_complete:
        counts.left_out = counts.awaited
    return counts


def _overdue(kept: DetachedStatus, members: Membership) -> set[str]:
    """The names of the cars that have answered, and would have again if they were on."""
    if not kept.spec.every:
        return set()
    due = members.wall_time - kept.spec.every
    old = {name for name in kept.answered_at if kept.as_of[name] < due}
    return old - _present(members)


def _present(members: Membership) -> set[str]:
    return {node.name for node in members.workers.by_id.values()}


def _working(kept: DetachedStatus, members: Membership) -> dict[str, float]:
    """How far each car that is in a round has got, by name."""
    present = members.workers.by_id
    return {
        present[car].name: round(done, 2) for car, done in kept.working.items() if car in present
    }


def owing(kept: DetachedStatus, members: Membership) -> list[str]:
    """The names of the cars from which a part is due."""
    behind = kept.as_of.keys() - kept.answered_at.keys()
    return [*kept.missing, *behind, *_overdue(kept, members)]


def parts(kept: DetachedStatus, members: Membership) -> list[Part]:
    failed = set(kept.failed)
    working = _working(kept, members)
    present = _present(members)
    overdue = _overdue(kept, members)
    unanswered = PartState.LEFT_OUT if kept.is_complete else PartState.AWAITED
    found = []
    for name in sorted([*kept.as_of, *kept.missing]):
        part = Part(car=name, state=unanswered, done=working.get(name))
        if name in kept.as_of:
            part.as_of = iso_time(kept.as_of[name])
        if name in kept.troubles:
            part.why = one_line(kept.troubles[name])
        if name in failed:
            part.state = PartState.FAILED
        elif name in kept.answered_at:
            part.state = PartState.ANSWERED
            part.answered = iso_time(kept.answered_at[name])
            if name in overdue:
                part.why = part.why or _OVERDUE
        elif name in working:
            part.state = PartState.WORKING
        elif name in present:
            part.why = part.why or "it is on, and its part has yet to arrive"
        else:
            part.why = f"{figures.OFF}; {part.why}" if part.why else figures.OFF
        found.append(part)
    return found
