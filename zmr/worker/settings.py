"""What a worker's owner has decided."""

from dataclasses import dataclass, field
from pathlib import Path

from zmr.protocol import limits


@dataclass
class Settings:
    name: str
    slots: int
    environments: Path
    shares: dict[str, str] = field(default_factory=dict)  # name to real path
    sandbox: str = ""  # the mechanism
    memory: int = 0  # for each task; 0, as in a local cluster, sets no limit on anything
    disk: int = 20 * limits.GB
    record: Path | None = None  # of the jobs that ran

    @property
    def budget(self) -> int:
        return min(limits.TASK_BUDGET, self.memory // 3 or limits.TASK_BUDGET)
