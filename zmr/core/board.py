"""What every part of the broker sees: the nodes, the jobs, and the commands to carry out."""

from collections import OrderedDict, defaultdict, deque

from msgspec import json

from zmr.core import view
from zmr.core.job import Job
from zmr.core.placement import Placement
from zmr.core.roster import Node, Roster
from zmr.protocol import limits
from zmr.protocol.commands import Log, SendToNode
from zmr.protocol.messages import FromBroker, JobState, JobStatus, Role
from zmr.protocol.model import Fault, JobId, NodeId

_ENDED = 1000  # jobs whose end is remembered, for clients and workers that missed it


class Board:
    def __init__(self, roster: Roster, epoch: int) -> None:
        self.roster = roster
        self.nodes = {
            key: roster.node(key) for key, car in roster.members.items() if not car.removed
        }
        self.jobs: dict[JobId, Job] = {}
        self.placement = Placement(epoch)
        self.wall_time = 0.0  # only for telling users when; its loop keeps it up to date
        self.settled = 0.0  # until then, more cars with a new share may be about to join
        self.ended: OrderedDict[JobId, JobStatus | None] = OrderedDict()  # None: it may be resumed
        self.just_ended: list[tuple[Job, JobStatus]] = []  # since the last step
        self.recent: deque[view.Facts] = deque(maxlen=limits.RECENT_JOBS)
        self.unsaved = 0  # of `recent`
        self.commands: list[SendToNode | Log] = []

    def answer(self, node: NodeId, message: FromBroker) -> None:
        self.commands.append(SendToNode(node, message))

    def log(self, event: str, level: str = "info", **facts: object) -> None:
        self.commands.append(Log(level, event, facts))

    def finish(self, job: Job, end: JobStatus, now: float, *, for_good: bool = True) -> None:
        for attempt in list(job.attempts.values()):
            job.end(attempt, stop=True)
        del self.jobs[job.id]
        self.remember(job.id, end if for_good else None)
        self.just_ended.append((job, end))
        job.timeline.advance(now)
        timeline = json.encode(job.timeline.spans((), now)).decode()  # far smaller than lists
        self.recent.append(view.job(job, now, end) | {"timeline": timeline})
        self.unsaved += 1
        self.log("job ended", job=job.id, state=end.state.value, seconds=round(now - job.began, 3))

    def fail(self, job: Job, fault: Fault | None, now: float, worker: str = "") -> None:
        if fault:
            self.finish(job, JobStatus(job.id, JobState.FAILED, fault=fault, worker=worker), now)

    def remember(self, job: JobId, end: JobStatus | None) -> None:
        self.ended[job] = end
        if len(self.ended) > _ENDED:
            self.ended.popitem(last=False)

    def lose(self, node: Node, how: str) -> None:
        """Assume nothing more of a node. If it returns, it says again what it runs and holds."""
        if node.role is Role.WORKER and node.present:
            held = defaultdict(list)
            for attempt in node.attempts.values():
                held[attempt.job.id].append(str(attempt.task.id))
            node.held = [f"{', '.join(tasks[:20])} of job {job}" for job, tasks in held.items()]
            self.log(f"worker {how}", "warning", worker=node.name, tasks=len(node.attempts))
        self.placement.depart(node)
        node.open, node.orders = False, None
        node.stopping.clear()
        for attempt in list(node.attempts.values()):
            attempt.job.end(attempt)
        for job in self.jobs.values():
            job.forget(node)

    def facts(self, now: float, chosen: str = "") -> view.Facts:
        """With the timeline of one job: the chosen one, or with "latest" the first in the list."""
        workers = [node for node in self.nodes.values() if node.role is Role.WORKER]
        standbys = [node for node in self.nodes.values() if node.role is Role.STANDBY]
        jobs = [view.job(job, now, slots=self.placement.slots) for job in self.jobs.values()]
        jobs += map(dict, reversed(self.recent))
        chosen = jobs[0]["id"] if jobs and chosen == "latest" else chosen
        for facts in jobs:
            kept = facts.pop("timeline", None)
            if facts["id"] == chosen:
                job = None if kept else self.jobs[chosen]
                facts["timeline"] = (
                    job.timeline.spans(job.attempts.values(), now) if job else json.decode(kept)
                )
        return {
            "workers": [view.worker(node, now) for node in sorted(workers, key=lambda n: n.name)],
            "standbys": [{"name": node.name, "ready": node.open} for node in standbys],
            "jobs": jobs,
        }
