"""Write the order for an attempt: what it reads, from whom, and with what right."""

from collections.abc import Mapping
from itertools import chain

from zmr.core.jobs import plan
from zmr.core.jobs.job import ScheduledJob
from zmr.core.jobs.shuffle import Input, merge_groups
from zmr.core.jobs.stage import Task
from zmr.core.nodes import Node
from zmr.protocol import tickets
from zmr.protocol.model import Assignment, Blob, JobId, NodeId, Peer, Retry, Source, TaskKind


class Sources:
    """The tickets for one reader, and the peers that they name."""

    def __init__(self, job: JobId, reader: NodeId, nodes: Mapping[NodeId, Node]) -> None:
        self.holders: dict[NodeId, int] = {}
        self._job = job
        self._reader = reader
        self._nodes = nodes

    def at(self, holder: NodeId, blob: Blob) -> Source:
        ticket = b""
        if holder != self._reader:
            key = self._nodes[holder].ticket_key
            ticket = tickets.issue(key, reader=self._reader, job=self._job, digest=blob.digest)
        return Source(blob, self.holders.setdefault(holder, len(self.holders)), ticket)

    @property
    def peers(self) -> list[Peer]:
        return [self._nodes[holder].peer for holder in self.holders]


def write(
    job: ScheduledJob, task: Task, sources: Sources, *, attempt: int, retry: Retry | None
) -> Assignment:
    program = [sources.at(job.owner, blob) for blob in job.program]
    groups = _groups(job, task)
    inputs = chain.from_iterable(groups) if groups else _inputs(job, task)
    return Assignment(
        attempt=attempt,
        job=job.id,
        task=task.id,
        spec=job.spec,
        partitions=job.stage_of(task.id).partitions,
        program=program,
        inputs=[sources.at(holder, blob) for blob, holder in inputs],
        peers=sources.peers,
        input_version=job.input_version(task.id),
        retry=retry,
        groups=[len(group) for group in groups],
    )


def _inputs(job: ScheduledJob, task: Task) -> list[Input]:
    if task.split:
        return [(task.split.blob, job.owner)]
    if task.id.kind in (TaskKind.PART, TaskKind.LIST):
        return []
    return job.shuffle().inputs(task.id)


def _groups(job: ScheduledJob, task: Task) -> list[list[Input]]:
    if task.id.kind is TaskKind.MERGE:
        merges = job.merges[task.id.step]
        return merge_groups([merges.maps_of(task.id)], partitions=merges.stage.partitions)
    if task.id.kind is TaskKind.PACK:
        maps = job.stage_before(job.stage_of(task.id))
        return merge_groups(plan.maps_by_path(maps, job.spec).values(), partitions=maps.partitions)
    return []
