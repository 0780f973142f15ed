"""The jobs that the status lists though this broker doesn't run them.

Most have ended. The others were running when the last broker stopped. They are listed as running
until their client brings them back, says how they ended, or stays away for a lease.
"""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import json
from msgspec.structs import replace

from zmr.core.broker.view.figures import at_rest
from zmr.protocol import limits
from zmr.protocol.messages import JobState
from zmr.protocol.model import JobId
from zmr.protocol.status import Job

_ABANDONED = (
    "its broker stopped, and its client hasn't come back; it may have ended under a standby"
)


class Entry(NamedTuple):
    summary: Job
    whole: bytes  # As JSON, a timeline takes far less memory.


class History:
    def __init__(self) -> None:
        self.entries: dict[JobId, Entry] = {}  # the oldest first
        self.unsaved: set[JobId] = set()  # for whoever stores them to empty
        self._interrupted: set[JobId] = set()
        self._restored_at = 0.0

    def restore(self, jobs: Iterable[Job], now: float) -> None:
        self._restored_at = now
        for job in jobs:
            if job.state is JobState.RUNNING:
                advice = "The broker has restarted, and waits for this job's client."
                self.add(replace(at_rest(job), waiting="its client", advice=advice))
            else:
                self.add(job)
        self.unsaved.clear()

    def add(self, job: Job) -> None:
        self.forget(job.id)
        self.entries[job.id] = Entry(replace(job, timeline=None, parts=None), json.encode(job))
        self.unsaved.add(job.id)
        if job.state is JobState.RUNNING:
            self._interrupted.add(job.id)
        elif len(self.entries) - len(self._interrupted) > limits.RECENT_JOBS:
            self.forget(next(name for name in self.entries if name not in self._interrupted))

    def forget(self, job: JobId) -> None:
        self.entries.pop(job, None)
        self.unsaved.discard(job)
        self._interrupted.discard(job)

    def whole(self, job: JobId) -> Job:
        return json.decode(self.entries[job].whole, type=Job)

    def interrupted(self) -> list[Job]:
        return [self.whole(job) for job in sorted(self._interrupted)]

    def is_interrupted(self, job: JobId) -> bool:
        return job in self._interrupted

    def end_interrupted(self, job: JobId, state: JobState, *, error: str | None) -> None:
        self.add(replace(at_rest(self.whole(job)), state=state, error=error))

    def notice_time(self, now: float) -> None:
        if now - self._restored_at > limits.LEASE:
            for job in sorted(self._interrupted):
                self.end_interrupted(job, JobState.CANCELLED, error=_ABANDONED)
