"""The faults of a file that no one map can judge, since a large file is read by several."""

from collections import defaultdict

from zmr.core.job import Job
from zmr.core.tasks import Failure, Task
from zmr.protocol.model import Cause, Fault, FileTally, TaskKind


def first_failure(job: Job) -> Failure | None:
    """A failed map ends its job once no map of an earlier part of its file can fail instead."""
    for task in sorted(job.failed, key=lambda task: task.id.number):
        if not task.closed and _earlier_parts_are_read(job, task):
            return job.failed[task]
    return None


def _earlier_parts_are_read(job: Job, task: Task) -> bool:
    while task.split and task.split.continues and task.id.number:
        task = job.tasks[TaskKind.MAP][task.id.number - 1]
        if not task.output:
            return False
    return True


def misread_file(job: Job) -> Fault | None:
    """If most of a file's records are bad, the rest are unlikely to mean what the job thinks."""
    if not job.totals.skipped:
        return None
    files = defaultdict[str, list[FileTally]](list)
    for task in job.in_order():
        for part in task.output.tally.files if task.output else ():
            files[part.name].append(part)
    for name, parts in files.items():
        good = sum(part.good for part in parts)
        bad = sum(part.bad for part in parts)
        first = next((part.first_bad for part in parts if part.first_bad), None)
        if first and bad > max(good, 1):
            error = (
                f"{bad:,} of its {good + bad:,} records are bad, which is too many to skip. "
                f"The first is at {first.where[:1000]}: {first.error[:1000]}"
            )
            return Fault(Cause.INPUT, error, where=name, record=first.record)
    return None
