"""What a task's failures add up to: another try, a skipped record, or the end of the job.

A lost worker, a dead link or a damaged blob is never the task's fault, and never gets here.
"""

from dataclasses import dataclass, field

from zmr.protocol import limits
from zmr.protocol.model import Cause, Fault, Skipped


@dataclass
class Strikes:
    bad: dict[int, Skipped] = field(default_factory=dict)  # by position: to be skipped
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
        return position is None or (last.position is not None and position > last.position)

    def fatal(self, fault: Fault, *, skipping: bool, by_chance: bool) -> bool:
        """Count a failure. `by_chance`: this job's processes are known to die for no reason."""
        if fault.cause in (Cause.INPUT, Cause.RAISED):
            self.raised += 1
            return fault.cause is Cause.INPUT or self.raised >= limits.TRIES
        again = self.suspect is not None and self.suspect.position == fault.position
        self.suspect, self.repeats = fault, self.repeats + 1 if again else 1
        self.deaths += fault.cause is Cause.DIED
        self.overruns += fault.cause is Cause.LIMIT
        if skipping and fault.position is not None:
            return self.deaths + self.overruns > 2 * limits.RANDOM_DEATHS
        most = limits.RANDOM_DEATHS if by_chance else limits.DEATHS
        return self.deaths >= most or self.overruns >= limits.TRIES

    def judge(self, *, by_chance: bool) -> None:
        """Skip the suspect if it has failed enough. Judged late, when most is known of chance."""
        fault = self.suspect
        if fault and fault.position is not None and fault.where:
            doubt = by_chance and fault.cause is Cause.DIED
            if self.repeats >= (limits.RANDOM_DEATHS if doubt else limits.TRIES):
                self.bad[fault.position] = Skipped(fault.where, fault.record, fault.error)
                self.suspect, self.deaths, self.overruns = None, 0, 0
