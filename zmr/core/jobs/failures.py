"""What a task's failures add up to: another try, a skipped record, or the end of the job.

A lost worker, a dead link or a damaged blob is never the task's fault, and never gets here.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from zmr.protocol import limits
from zmr.protocol.model import Cause, Fault, NodeId, Retry, Skipped


class Failure(NamedTuple):
    """Why a job, or one of its tasks, won't be tried again."""

    fault: Fault
    worker: str = ""  # the name of the one where it happened


@dataclass(kw_only=True)
class FailureHistory:
    skip: dict[int, Skipped] = field(default_factory=dict)  # by position in the task
    last_worker: NodeId = ""
    raised: int = 0
    deaths: int = 0
    overruns: int = 0
    suspect: Fault | None = None  # the last death or overrun
    repeats: int = 0  # how often it has happened at that record, in a row

    def survived(self, position: int | None) -> bool:
        """Whether getting this far (None: to the end) shows that the last death was by chance."""
        last = self.suspect
        if last is None or last.cause is not Cause.DIED:
            return False
        if position is None:
            return True
        return last.position is not None and position > last.position

    def add(self, fault: Fault, *, skipping: bool, dies_by_chance: bool) -> bool:
        """Count a failure. True means that it is one too many."""
        if fault.cause is Cause.RAISED:
            self.raised += 1
            return self.raised >= limits.TRIES
        if fault.cause not in (Cause.DIED, Cause.LIMIT):
            return True  # Another try would only find the same.

        same_record = self.suspect is not None and self.suspect.position == fault.position
        self.repeats = self.repeats + 1 if same_record else 1
        self.suspect = fault
        if fault.cause is Cause.DIED:
            self.deaths += 1
        else:
            self.overruns += 1
        if skipping and fault.position is not None:
            return self.deaths + self.overruns > 2 * limits.RANDOM_DEATHS
        most_deaths = limits.RANDOM_DEATHS if dies_by_chance else limits.DEATHS
        return self.deaths >= most_deaths or self.overruns >= limits.TRIES

    def next_try(self, *, skipping: bool, dies_by_chance: bool) -> Retry:
        """The suspect is judged as late as this, when most is known about deaths by chance."""
        fault = self.suspect
        if skipping and fault and fault.position is not None and fault.where:
            in_doubt = dies_by_chance and fault.cause is Cause.DIED
            if self.repeats >= (limits.RANDOM_DEATHS if in_doubt else limits.TRIES):
                self.skip[fault.position] = Skipped(fault.where, fault.record, fault.error)
                self.suspect = None
                self.deaths = 0
                self.overruns = 0
        return Retry(crashed=self.suspect is not None, skip=dict(self.skip))
