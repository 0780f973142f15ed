"""Before a shuffle, each worker combines all of its maps' outputs, so that less goes on the air.

These merges are no stage of the job's list, since who has which map is a matter of chance. A merge
only stands in for its maps, and only while every attempt that it read still counts. So a map that
finishes again elsewhere is never counted twice.
"""

from collections.abc import Container

from msgspec import msgpack
from xxhash import xxh3_64_intdigest

from zmr.core.jobs.stage import Stage, Task, TaskState
from zmr.protocol import limits
from zmr.protocol.model import NodeId, TaskId, TaskKind


class Merges:
    def __init__(self, maps: Stage) -> None:
        self.stage = Stage(TaskKind.MERGE, step=maps.step)
        self._maps = maps
        self._covered: dict[TaskId, list[Task]] = {}  # the maps of each merge that still counts
        self._merge_of: dict[TaskId, Task] = {}  # by map
        self._planned_at = -1  # a revision of the maps

    def plan(self, *, excluded: Container[NodeId]) -> None:
        """Call when the reduces could start."""
        if self._planned_at == self._maps.revision:
            return
        self._planned_at = self._maps.revision
        self.stage.partitions = self._maps.partitions
        for worker, held in self._maps.held.items():
            maps = [
                task
                for _, task in sorted(held.items())
                if task.id.kind is TaskKind.MAP and task.id not in self._merge_of
            ]
            size = sum(blob.size for task in maps if task.output for blob in task.output.blobs)
            if len(maps) > 1 and size > limits.WORTH_MERGING and worker not in excluded:
                name = TaskId(TaskKind.MERGE, len(self.stage.tasks), self.stage.step)
                merge = Task(id=name, only_on=worker)
                self._covered[name] = maps
                self._merge_of.update((task.id, merge) for task in maps)
                self.stage.add(merge)

    def maps_of(self, merge: TaskId) -> list[Task]:
        return self._covered.get(merge, [])

    def merge_of(self, task: TaskId) -> Task | None:
        return self._merge_of.get(task)

    def input_version(self, merge: TaskId) -> int:
        """An earlier broker may have ordered another merge under the same number."""
        attempts = [task.output.attempt for task in self.maps_of(merge) if task.output]
        return xxh3_64_intdigest(msgpack.encode(attempts)) % limits.MAX_COUNT

    def void(self, merge: Task) -> None:
        """Its maps speak for themselves again."""
        for task in self._covered.pop(merge.id):
            del self._merge_of[task.id]
        self.stage.drop(merge)

    def check(self) -> None:
        self.stage.check()
        for merge in self.stage.tasks.values():
            assert (merge.state is TaskState.DROPPED) == (merge.id not in self._covered)
            for task in self.maps_of(merge.id):
                assert self._merge_of[task.id] is merge
                assert task.holder == merge.only_on
