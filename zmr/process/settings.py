"""What a worker's owner has decided."""

from dataclasses import dataclass, field
from pathlib import Path

from zmr.protocol import limits


@dataclass
class Settings:
    name: str
    slots: int
    environments: Path
    shares: dict[str, str] = field(default_factory=dict)  # name to path, which may be a link
    sandbox: str = ""  # the mechanism
    memory: int = 0  # for each task; 0, as in a local cluster, sets no limit on anything
    disk: int = 20 * limits.GB
    record: Path | None = None  # of the jobs that ran
    mounts: Path | None = None  # where the shares' disks have been seen
    budget: int = limits.TASK_BUDGET  # for the pairs that a task holds before it spills


def budget_for(memory: int) -> int:
    """The rest of a task's memory is for its libraries, its records and the spill itself."""
    return min(limits.TASK_BUDGET, memory // 3)
