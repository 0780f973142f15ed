"""A task, and one attempt at it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from zmr.core.roster import Node
from zmr.core.strikes import Strikes
from zmr.protocol.model import Assignment, Fault, NodeId, Outcome, Phase, Split, TaskId

if TYPE_CHECKING:
    from zmr.core.job import Job


@dataclass(eq=False, slots=True)
class Task:
    """Unassigned, then assigned and running through its attempts, then finished by one of them."""

    id: TaskId
    car: NodeId = ""  # the only worker that can run it
    split: Split | None = None
    attempts: list["Attempt"] = field(default_factory=list)
    output: Outcome | None = None  # of the attempt that counts, even once its holder is gone
    holder: Node | None = None
    closed: bool = False  # nobody will need it again
    tries: int = 0
    strikes: Strikes | None = None
    avoid: NodeId = ""  # where it last failed
    last: NodeId = ""  # where it last ran, and some of its input may still be
    merge: "Task | None" = None  # of a map: the merge that stands in for it
    covers: Sequence["Task"] = ()  # of a merge: those maps
    input_version: int = 0  # of a merge: stands for their attempts

    def place(self) -> tuple[object, ...]:
        """Of a map, in the input."""
        return *(self.split.order if self.split else ()), self.id.number


class Failure(NamedTuple):
    """Why a task won't be tried again."""

    fault: Fault
    worker: str


@dataclass(eq=False, slots=True)
class Attempt:
    id: int
    job: "Job"
    task: Task
    worker: Node
    input_version: int
    assigned: float
    backup: bool = False
    retry: bool = False
    careful: bool = False
    fate: str = "lost"  # or finished, failed or stopped
    seconds: float | None = None  # that it ran, if its worker said
    order: Assignment | None = None  # until the worker confirms it
    ordered: float = 0
    size: int = 0  # of its inputs
    sources: frozenset[NodeId] = frozenset()
    phase: Phase = Phase.FETCHING
    since: float = 0  # in this phase
    done: float = 0  # of this phase
