"""`zmr status` on a terminal. The jobs come last, where a long list of cars can't hide them."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

import click

from zmr.protocol.status import FleetStatus, Job, Part, PartState, Standby, Time, Worker
from zmr.status import columns
from zmr.text import duration, milliseconds, size

_JOBS = 10  # or all that are current, if they are more
_NAMED = 3  # in one cell: the jobs that a car owes, or a job's cars that are in trouble
_CURVE = "▁▂▃▄▅▆▇█"
_CURVE_WIDTH = 40
_NO_WORKERS = """No car has joined yet. To add one:
  zmr token worker                              # on the broker's machine
  zmr-worker --join TOKEN --share trips=DIR     # on the car"""


def _seconds(start: Time, end: Time) -> float:
    return max((datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds(), 0)


def _ago(time: Time | None, now: Time) -> str:
    return f"{duration(_seconds(time, now))} ago" if time else ""


def show_fleet(fleet: FleetStatus) -> None:
    if fleet.workers:
        _show_workers(fleet)
    else:
        click.echo(_NO_WORKERS)
    for standby in fleet.standbys:
        click.echo(_about_standby(standby, fleet.time))
    if fleet.keeper_is_away:
        click.echo("No keeper answers, so detached jobs may be missing here, or out of date.")
    click.echo()
    if not fleet.jobs:
        click.echo("No jobs yet.")
        return
    shown = max(_JOBS, sum(job.is_current for job in fleet.jobs))
    columns.show(
        ["JOB", "NAME", "STATE", "STARTED", "TIME", "CARS", "MAPS", "REDUCES", "NOTE"],
        (_job_row(job, fleet.time) for job in fleet.jobs[:shown]),
    )


# Machines


def _show_workers(fleet: FleetStatus) -> None:
    names = {job.id: job.name for job in fleet.jobs}
    columns.show(
        [
            "WORKER",
            "STATE",
            "SEEN",
            "SLOTS",
            "SHARES",
            "LABELS",
            "ZMR",
            "PYTHON",
            "SANDBOX",
            "LINK",
            "OWES",
            "TASKS",
        ],
        (_worker_row(worker, job_names=names) for worker in fleet.workers),
    )
    counts = Counter("on" if worker.is_on else worker.condition for worker in fleet.workers)
    click.echo("Workers: " + ", ".join(f"{n:,} {word}" for word, n in counts.most_common()) + ".")


def _worker_row(worker: Worker, *, job_names: dict[str, str]) -> list[object]:
    owes = ", ".join(job_names[job] for job in worker.owes[:_NAMED])
    if len(worker.owes) > _NAMED:
        owes += f" and {len(worker.owes) - _NAMED} more"
    link = worker.route or ""
    if worker.round_trip is not None:
        link += f", {milliseconds(worker.round_trip)}"
    return [
        worker.name,
        worker.condition,
        _last_seen(worker),
        worker.slots,
        ",".join(worker.shares),
        ",".join(f"{key}={value}" for key, value in worker.labels.items()),
        worker.version,
        worker.python,
        worker.sandbox,
        link,
        owes,
        _doing(worker),
    ]


def _last_seen(worker: Worker) -> str:
    if worker.is_on:
        return "now"
    return "unknown" if worker.heard is None else f"{duration(worker.heard)} ago"


def _doing(worker: Worker) -> str:
    if worker.mismatch:
        return worker.mismatch
    if worker.held:
        return "held " + "; ".join(worker.held)
    return ", ".join(task.task for task in worker.tasks if task.doing != "waiting")


def _about_standby(standby: Standby, now: Time) -> str:
    if standby.serving:
        state = "serving, since the first broker doesn't answer"
    elif standby.ready and standby.behind_nat:
        state = "ready, but behind NAT, so its ports must be forwarded"
    elif standby.ready:
        state = "ready"
    elif standby.mismatch:
        state = f"away: {standby.mismatch}"
    elif standby.last_seen:
        state = f"away; it was last seen {_ago(standby.last_seen, now)}"
    else:
        state = "away"
    return f"Standby {standby.name} is {state}."


# Jobs


def _job_row(job: Job, now: Time) -> list[object]:
    troubles = [] if job.error or not job.cars else list(job.left_out.items())[:_NAMED]
    notes = [_what_now(job, now), *(f"{car}: {why}" for car, why in troubles)]
    return [
        job.id,
        job.name,
        job.state.value,
        _ago(job.started, now),
        duration(job.seconds),
        f"{job.cars.answered}/{job.cars.chosen}" if job.cars else "",
        f"{job.maps.finished}/{job.maps.total}",
        f"{job.reduces.finished}/{job.reduces.total}",
        "; ".join(filter(None, notes)),
    ]


def _what_now(job: Job, now: Time) -> str:
    if job.error:
        return " | ".join(job.error.splitlines()[:2])
    if job.waiting and job.gives_up:
        return f"waiting for {job.waiting}; gives up in {duration(_seconds(now, job.gives_up))}"
    if job.waiting:
        return f"waiting for {job.waiting}"
    if job.is_kept and job.cars and job.cars.overdue:
        return f"a newer part is due from {job.cars.overdue:,} of its cars"
    return "" if job.seconds_left is None else f"{duration(job.seconds_left)} left in {job.phase}"


def show_job(job: Job, fleet: FleetStatus) -> None:
    """Its cars come first, for the same reason."""
    if job.parts:
        last_seen = {worker.name: _last_seen(worker) for worker in fleet.workers}
        columns.show(
            ["CAR", "STATE", "PART AS OF", "LAST SEEN", "WHY"],
            (_part_row(part, last_seen.get(part.car), now=fleet.time) for part in job.parts),
        )
        click.echo()
    if job.skipped_records:
        rows = ([each.where, each.record, each.error] for each in job.skipped_records)
        columns.show(["SKIPPED AT", "RECORD", "ERROR"], rows)
        click.echo()
    for line in _about_job(job, fleet.time):
        click.echo(line)


def _part_row(part: Part, last_seen: str | None, *, now: Time) -> list[object]:
    return [part.car, part.state.value, _ago(part.as_of, now), last_seen or "removed", part.why]


def _about_job(job: Job, now: Time) -> Iterator[str]:
    yield f"{job.name} ({job.id}), from {job.sender}: {job.state.value}"
    lasted = "took" if job.has_ended else "has run for"
    yield f"Started {job.started or 'at an unknown time'}, and {lasted} {duration(job.seconds)}."
    if cars := job.cars:
        yield (
            f"Cars: {cars.answered:,} of {cars.chosen:,} answered, {cars.working:,} working, "
            f"{cars.awaited:,} awaited, {cars.failed:,} failed, {cars.left_out:,} left out."
        )
    if job.parts and job.detached and (asked := job.detached.asked):
        yield f"Answers: {_ago(asked, now)} {_curve(job.parts, start=asked, end=now)} now"
    if job.detached and not job.detached.is_up_to_date:
        yield _about_figures(job.detached.worked_out, now)
    yield (
        f"Maps: {job.maps.finished:,} of {job.maps.total:,}, reading {size(job.bytes_read)}. "
        f"Reduces: {job.reduces.finished:,} of {job.reduces.total:,}."
    )
    for name, amount in job.counters.items():
        yield f"Counter {name}: {amount}"
    if job.skipped:
        yield f"Skipped records: {job.skipped:,}, with {len(job.skipped_records)} listed above."
    if job.error:
        where = job.failed_on and f"on {job.failed_on}"
        yield from filter(None, ["\n" + job.error, where, job.traceback])
    elif note := _what_now(job, now):
        yield f"Now: {note}."


def _about_figures(worked_out: Time | None, now: Time) -> str:
    if not worked_out:
        return "No answer has been worked out or asked for yet, so the figures below are 0."
    return f"The figures below are of the answer {_ago(worked_out, now)}. Parts have changed since."


def _curve(parts: list[Part], *, start: Time, end: Time) -> str:
    """The share of the cars that had answered, as time went by."""
    answered = (part.answered for part in parts if part.state is PartState.ANSWERED)
    delays = [_seconds(start, min(time, end)) for time in answered if time]
    marks = []
    for step in range(1, _CURVE_WIDTH + 1):
        elapsed = _seconds(start, end) * step / _CURVE_WIDTH
        count = sum(delay <= elapsed for delay in delays)
        marks.append(_CURVE[count * (len(_CURVE) - 1) // len(parts)] if count else "_")
    return "".join(marks)
