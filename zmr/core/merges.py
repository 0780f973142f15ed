"""Before the shuffle, have each car combine all of its maps' outputs, so that less goes on the air.

A merge names the attempts that it reads, and stands in for their maps only while every one of
those attempts still counts. So a map that finishes elsewhere is never counted twice.
"""

from msgspec import msgpack
from xxhash import xxh3_64_intdigest

from zmr.core.job import Job
from zmr.core.tasks import Task
from zmr.protocol import limits
from zmr.protocol.model import TaskId, TaskKind


def plan(job: Job) -> None:
    """Call when the reduces could start."""
    for worker, held in job.held.items():
        maps = [task for task in held.values() if task.id.kind is TaskKind.MAP and not task.merge]
        maps.sort(key=Task.place)
        outputs = [task.output for task in maps if task.output]
        size = sum(blob.size for output in outputs for blob in output.blobs)
        if len(maps) > 1 and size > limits.WORTH_MERGING and worker not in job.barred:
            merge = Task(
                TaskId(TaskKind.MERGE, len(job.tasks[TaskKind.MERGE])), worker, covers=maps
            )
            attempts = msgpack.encode([output.attempt for output in outputs])
            merge.input_version = xxh3_64_intdigest(attempts) >> 2
            for task in maps:
                task.merge = merge
            job.add(merge)
