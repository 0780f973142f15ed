"""What the broker tells an owner about its job. Nothing here changes the job."""

from collections.abc import Mapping
from itertools import islice

from zmr.core.broker.fleet_job import FleetJob
from zmr.core.jobs.orders import Sources
from zmr.core.jobs.stage import Stage, Task
from zmr.core.jobs.totals import add_counters, capped
from zmr.core.nodes import Node
from zmr.protocol import limits
from zmr.protocol.messages import (
    CarTally,
    Checkpoint,
    JobStatus,
    Member,
    PartOffer,
    Stats,
    Summary,
    TaskCount,
)
from zmr.protocol.model import NodeId, Outcome, TaskKind


def status(job: FleetJob, nodes: Mapping[NodeId, Node]) -> JobStatus:
    scheduled = job.scheduled
    sources = Sources(job.id, job.owner, nodes)
    results = []
    if scheduled.results_are_current:
        for task in scheduled.stages[-1].tasks.values():
            if task.holder and task.output and not task.delivered:
                results.append(sources.at(task.holder, task.output.blobs[0]))
    parts = []
    for task in islice(job.cars.to_collect(), limits.PARTS_PER_MESSAGE):
        assert task.output
        blobs = [sources.at(task.holder, blob) for blob in task.output.blobs if blob.size]
        parts.append(PartOffer(car=task.only_on, outcome=task.output, sources=blobs))
    return JobStatus(
        job=job.id,
        splits=splits(job),
        maps=task_count(job, TaskKind.MAP),
        reduces=task_count(job, TaskKind.REDUCE),
        waiting=job.waits.what,
        peers=sources.peers,
        results=results,
        parts=parts,
        parts_heard=job.cars.parts_heard,
        has_cars=bool(job.cars.names),
        answered=TaskCount(done=len(job.cars.answers()), total=len(job.cars.names)),
    )


def splits(job: FleetJob) -> TaskCount:
    totals = job.scheduled.first_maps.totals
    return TaskCount(done=totals.outputs - totals.parts, total=job.scheduled.splits)


def task_count(job: FleetJob, kind: TaskKind) -> TaskCount:
    """Over all steps. A part counts as the tasks that its car has said it is made of."""
    done = total = 0
    for stage in job.scheduled.stages:
        if stage.kind is kind:
            done += stage.totals.outputs
            total += len(stage.tasks)
    parts = job.scheduled.with_parts.totals
    if kind is TaskKind.MAP:
        done += parts.part_maps - parts.parts + job.cars.under_way.mapped
        total += parts.part_maps - len(job.cars.names) + job.cars.under_way.maps
    else:
        done += parts.part_reduces
        total += parts.part_reduces
    return TaskCount(done=capped(done), total=capped(total))


def checkpoint(job: FleetJob, present: Mapping[NodeId, Node], now: float) -> Checkpoint:
    scheduled = job.scheduled
    histories = scheduled.trouble.histories.items()
    # A part is only ever ordered from its own car, so there is no need to wait for that.
    workers = [worker for worker in scheduled.usage.helpers if worker in present]
    return Checkpoint(
        workers=workers,
        round_trip=max((present[worker].channel.round_trip for worker in workers), default=0),
        missing=list(job.cars.missing),
        bad={
            task.number: dict(history.skip)
            for task, history in histories
            if task.kind is TaskKind.MAP and task.step == 0
        },
        stats=_usage(job, now),
    )


def _usage(job: FleetJob, now: float) -> Stats:
    """The figures that the next broker couldn't work out from the outputs."""
    usage = job.scheduled.usage
    earlier = job.earlier
    return Stats(
        seconds=earlier.seconds + now - job.began,
        attempts=capped(earlier.attempts + usage.attempts),
        retries=capped(earlier.retries + usage.retries),
        backups=capped(earlier.backups + usage.backups),
        bytes_moved=capped(earlier.bytes_moved + usage.bytes_moved),
        # Cars that hold shares are named with their parts, so a checkpoint doesn't grow with them.
        workers=sorted({*earlier.workers, *usage.helpers.values()}),
        left_out=job.left_out(),
    )


def stats(job: FleetJob, now: float) -> Stats:
    scheduled = job.scheduled
    figures = _usage(job, now)
    parts = scheduled.with_parts.totals
    figures.reduce_seconds = 0 if job.reduces_began is None else now - job.reduces_began
    figures.map_seconds = max(figures.seconds - figures.reduce_seconds, 0)
    figures.maps = task_count(job, TaskKind.MAP).done
    figures.reduces = task_count(job, TaskKind.REDUCE).done
    figures.attempts = capped(figures.attempts + parts.part_attempts)
    figures.retries = capped(figures.retries + parts.part_retries)

    # Later steps read the job's own results, which are no records of its inputs.
    records = job.cars.under_way.records + parts.part_records
    bytes_read = job.cars.under_way.bytes_read + parts.part_bytes_read
    if scheduled.first_maps.step == 0:
        first = scheduled.first_maps.totals
        records += first.records - first.part_records
        bytes_read += first.bytes_read - first.part_bytes_read
    figures.records = capped(records)
    figures.bytes_read = capped(bytes_read)

    reduces = [stage for stage in scheduled.stages if stage.kind is TaskKind.REDUCE]
    figures.bytes_shuffled = capped(sum(stage.totals.bytes_read for stage in reduces))
    figures.bytes_returned = capped(reduces[-1].totals.bytes_written)
    cars = (job.cars.names[car] for car in job.cars.outputs())
    figures.workers = sorted({*figures.workers, *scheduled.usage.workers.values(), *cars})
    return figures


def summary(job: FleetJob, members: Mapping[NodeId, Member], now: float) -> Summary:
    scheduled = job.scheduled
    tallies = [output.tally for stage in scheduled.stages for output in _in_input_order(stage)]
    parts = [output.part for output in scheduled.with_parts.outputs() if output.part]
    return Summary(
        results=[output.blobs[0] for output in scheduled.stages[-1].outputs()],
        counters=add_counters(tally.counters for tally in tallies),
        skipped=[record for tally in tallies for record in tally.skipped],
        missing=sorted(job.cars.names[car] for car in job.cars.missing),
        stats=stats(job, now),
        cars=_cars(job, members),
        matched=sorted({path for part in parts for path in part.matched}),
    )


def _in_input_order(stage: Stage) -> list[Outcome]:
    return [task.output for task in sorted(stage.tasks.values(), key=input_order) if task.output]


def input_order(task: Task) -> tuple[int, bool, int]:
    """A key that sorts a stage's tasks as a plain loop would meet their records."""
    if task.output and task.output.part:
        return min(task.output.part.matched, default=0), False, task.id.number
    return task.split.path if task.split else 0, True, task.id.number


def _cars(job: FleetJob, members: Mapping[NodeId, Member]) -> dict[str, CarTally]:
    return {
        job.cars.names[car]: CarTally(
            files=output.part.files,
            size=output.part.size,
            records=output.tally.records,
            as_of=output.part.as_of,
            labels=members[car].labels if car in members else {},
        )
        for car, output in job.cars.outputs().items()
        if output.part
    }
