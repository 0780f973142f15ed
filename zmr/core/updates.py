"""What the broker tells a client about its job."""

from collections import Counter

from msgspec.structs import replace

from zmr.core.job import Job
from zmr.core.placement import Sources
from zmr.core.totals import Totals
from zmr.protocol.messages import CarTally, Checkpoint, JobStatus, Stats, Summary
from zmr.protocol.model import NodeId, Outcome, TaskKind


def update(job: Job, now: float) -> JobStatus:
    sources, reduces = Sources(job, job.client), job.tasks[TaskKind.REDUCE]
    results, surveys = (
        [
            sources.at(task.holder, task.output.blobs[0])
            for task in tasks
            if task.holder and task.output and task.output.blobs[0].digest not in job.delivered
        ]
        for tasks in (reduces if job.versioned else [], job.tasks[TaskKind.SURVEY])
    )
    reduced = sum(map(job.finished, reduces)) if job.versioned else 0
    if reduces and reduced == len(reduces) and not job.summary:
        job.summary = _summary(job, now)
    return JobStatus(
        job.id,
        splits=len(job.tasks[TaskKind.MAP]),
        mapped=job.mapped,
        reduced=reduced,
        waiting=job.waits.what,
        peers=sources.peers,
        results=results,
        surveys=surveys,
        checkpoint=_checkpoint(job) if job.unsaved or (job.total is None and job.cars) else None,
        printed=job.printed[job.printed_seen :],
        summary=job.summary,
    )


def _checkpoint(job: Job) -> Checkpoint:
    workers = [key for key, worker in job.workers.items() if worker.present]
    bad = {task.id.number: dict(task.strikes.bad) for task in job.struck if task.strikes}
    return Checkpoint(
        workers, job.cars, list(job.missing), bad, replace(job.stats), dict(job.listed)
    )


def outputs(job: Job, kind: TaskKind) -> list[Outcome]:
    tasks = job.in_order() if kind is TaskKind.MAP else job.tasks[kind]
    return [task.output for task in tasks if task.output]


def stats(job: Job, now: float) -> Stats:
    shuffled_at, total = now if job.shuffled_at is None else job.shuffled_at, job.totals.sum
    began = job.began - job.stats.seconds  # those that it spent under earlier brokers
    return replace(
        job.stats,
        seconds=now - began,
        map_seconds=shuffled_at - began,
        reduce_seconds=now - shuffled_at,
        maps=total(TaskKind.MAP, "tasks"),
        reduces=total(TaskKind.REDUCE, "tasks"),
        records=total(TaskKind.MAP, "records"),
        bytes_read=total(TaskKind.MAP, "read"),
        bytes_shuffled=total(TaskKind.REDUCE, "read"),
        bytes_returned=total(TaskKind.REDUCE, "written"),
        workers=sorted({*job.stats.workers, *(worker.name for worker in job.workers.values())}),
    )


def _summary(job: Job, now: float) -> Summary:
    reduces = outputs(job, TaskKind.REDUCE)
    counted = outputs(job, TaskKind.MAP) + reduces
    exact = Totals()  # the running sums of floats have had versions added and taken away
    for output in counted:
        if output.tally.counters:
            exact.add(output, 1)
    return Summary(
        [output.blobs[0] for output in reduces],
        exact.counters(),
        [record for output in counted for record in output.tally.skipped],
        sorted(job.cars.get(car, car) for car in job.missing),
        stats(job, now),
        _cars(job),
    )


def _cars(job: Job) -> dict[NodeId, CarTally]:
    records = Counter[NodeId]()
    for task in job.tasks[TaskKind.MAP]:
        if task.output:
            records[task.car] += task.output.tally.records
    counted = (car for car in job.cars if car not in job.missing)
    return {car: CarTally(records=records[car], as_of=job.listed.get(car, 0)) for car in counted}
