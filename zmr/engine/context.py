"""What a map and a reduce share: their tools, their pace, and what to do about a bad record."""

import os
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from time import perf_counter
from typing import TypeVar

from zmr.data.codec import Codec
from zmr.data.memory import Budget
from zmr.data.sorter import Sorter
from zmr.engine import denials
from zmr.engine.counters import Counters
from zmr.engine.cursor import Cursor
from zmr.engine.program import Step
from zmr.inputs.files import FileInput
from zmr.protocol.model import Cause, Fault, LocalBlob, Skipped, Tally
from zmr.protocol.tasks import TaskOrder
from zmr.store.blobs import Damaged, NoRoom, Spool
from zmr.text import one_line, printable
from zmr.version import PACKAGE_FOLDER

T = TypeVar("T")
_OURS = PACKAGE_FOLDER + os.sep


class Failed(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


def describe(error: BaseException) -> str:
    said = "".join(traceback.format_exception_only(error)).strip()
    return printable(said + denials.explain(error), 4000)


def blame(error: BaseException, where: str = "", record: str = "") -> BaseException:
    """What to raise for an exception from the job's own code."""
    if isinstance(error, Failed | NoRoom | Damaged):
        return error
    trace = traceback.TracebackException.from_exception(error)
    trace.stack[:] = [frame for frame in trace.stack if not frame.filename.startswith(_OURS)]
    shown = printable("".join(trace.format()), 20_000) if trace.stack else ""
    return Failed(
        Fault(Cause.RAISED, describe(error), where=one_line(where), record=record, traceback=shown)
    )


class Pace:
    """How many steps to take between looks at the memory and the cursor: a few ms of them."""

    def __init__(self) -> None:
        self.stride = 1
        self._last = self._looked = perf_counter()

    def due(self) -> bool:
        """Call after each stride."""
        now = perf_counter()
        if now - self._last < 0.001:
            self.stride = min(2 * self.stride, 2048)
        elif now - self._last > 0.004:
            self.stride = max(self.stride // 4, 1)
        self._last = now
        if now - self._looked < 0.008:
            return False
        self._looked = now
        return True


@dataclass(kw_only=True)
class TaskContext:
    order: TaskOrder
    step: Step
    reader: FileInput | None  # of a map over files
    codec: Codec
    cursor: Cursor
    budget: Budget
    spool: Spool  # for the outputs
    counters: Counters
    tally: Tally = field(default_factory=Tally)

    def sorter(self, inputs: Iterable[LocalBlob]) -> Sorter:
        return Sorter(
            inputs,
            stem=os.fsdecode(self.spool.path),
            codec=self.codec,
            budget=self.budget.size,
            tick=self.cursor.tick,
        )

    def known_bad(self, position: int) -> Skipped | None:
        """A record that killed earlier attempts, and must not be touched."""
        return self.order.retry.skip.get(position) if self.order.retry else None

    def skip(self, record: Skipped) -> None:
        self.tally.skipped.append(record)
        if len(self.tally.skipped) > self.order.skips:
            error = f"more than {self.order.skips} bad records; the last: {record.error}"
            raise Failed(Fault(Cause.RAISED, error, record.where, record.record))

    def once(self, step: Callable[[], T]) -> T | BaseException:
        """A try that fails gives its error, and has counted nothing."""
        before = self.counters.copy()
        try:
            return step()
        except (NoRoom, Damaged):
            raise
        except BaseException as error:
            self.counters.clear()
            self.counters.update(before)
            return error

    def twice(self, step: Callable[[], T], where: str, record: str) -> T | None:
        """Give a record two tries. If both fail, it is skipped."""
        outcome = self.once(step)
        if isinstance(outcome, BaseException):
            outcome = self.once(step)
        if not isinstance(outcome, BaseException):
            return outcome
        self.skip(Skipped(where, record, one_line(describe(outcome), 300)))
        return None
