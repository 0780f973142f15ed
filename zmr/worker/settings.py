"""What a worker's owner has decided."""

from dataclasses import dataclass, field

from zmr.protocol import limits


@dataclass
class Settings:
    name: str
    slots: int
    shares: dict[str, str] = field(default_factory=dict)  # name to real path

    @property
    def budget(self) -> int:
        return limits.TASK_BUDGET
