"""The faults that no one task can judge, since a large file is read by several maps."""

from collections import defaultdict

from zmr.core.jobs.failures import Failure
from zmr.core.jobs.job import ScheduledJob
from zmr.core.jobs.stage import Stage, Task
from zmr.protocol.model import Cause, Fault, FileTally


def first_failure(job: ScheduledJob) -> Failure | None:
    """A failed task ends its job once no map of an earlier piece of its file can fail instead."""
    for name, failure in sorted(job.trouble.failed.items()):
        stage = job.stage_of(name)
        if _earlier_pieces_are_read(stage, stage.tasks[name]):
            return failure
    return None


def _earlier_pieces_are_read(stage: Stage, task: Task) -> bool:
    while task.split and task.split.continues and task.id.number:
        task = stage.tasks[task.id._replace(number=task.id.number - 1)]
        if not task.output:
            return False
    return True


def misread_file(maps: Stage) -> Failure | None:
    """If most of a file's records are bad, the rest are unlikely to mean what the job thinks."""
    files = defaultdict[str, list[FileTally]](list)
    for output in maps.outputs():
        for piece in output.tally.files:
            files[piece.name].append(piece)
    for name, pieces in files.items():
        good = sum(piece.good for piece in pieces)
        bad = sum(piece.bad for piece in pieces)
        first = next((piece.first_bad for piece in pieces if piece.first_bad), None)
        if first and bad > max(good, 1):
            error = (
                f"{bad:,} of its {good + bad:,} records are bad, which is too many to skip. "
                f"The first is at {first.where[:1000]}: {first.error[:1000]}"
            )
            return Failure(Fault(Cause.INPUT, error, where=name, record=first.record))
    return None


def too_many_skipped(job: ScheduledJob) -> Failure | None:
    """Outputs of a stage that has yet to be reviewed may not count, so they are left out."""
    counted = job.stages[: job.settled_stages + 1]
    if sum(stage.totals.skipped for stage in counted) <= job.spec.skips:
        return None
    *_, totals = (stage.totals for stage in counted if stage.totals.skipped)
    *_, skipped = totals.skipped_by_task.values()
    where, record, error = skipped[-1]
    error = f"more than {job.spec.skips} bad records; the last: {error[:1000]}"
    return Failure(Fault(Cause.RAISED, error, where=where, record=record))
