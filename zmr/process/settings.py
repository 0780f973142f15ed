"""What a worker's owner has decided."""

from dataclasses import dataclass, field
from pathlib import Path

from zmr.protocol import limits
from zmr.protocol.tasks import OwnersLimits


@dataclass(kw_only=True)
class Settings:
    name: str
    slots: int
    environments: Path
    shares: dict[str, str] = field(default_factory=dict)  # name to path, which may be a link
    labels: dict[str, str] = field(default_factory=dict)
    sandbox: str = ""  # the mechanism
    owners_limits: OwnersLimits | None = None  # A local cluster has none.
    record: Path | None = None  # of the jobs that ran
    mounts: Path | None = None  # where the shares' disks have been seen
    budget: int = limits.TASK_BUDGET  # for the pairs that a task holds before it spills

    @property
    def disk(self) -> int:
        """Without an owner's limit, this only bounds the environments that are kept."""
        return self.owners_limits.disk if self.owners_limits else 20 * limits.GB

    @property
    def idle_memory(self) -> int:
        """For the processes of jobs that wait their turn: as much as one more task may have."""
        return self.owners_limits.memory if self.owners_limits else 2 * limits.GB


def budget_for(memory: int) -> int:
    """The rest of a task's memory is for its libraries, its records and the spill itself."""
    return min(limits.TASK_BUDGET, memory // 3)
