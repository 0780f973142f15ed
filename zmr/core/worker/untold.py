"""The prints and outcomes that a worker has for the broker, until that has acknowledged them.

A report takes only so much, so that a link which breaks now and then still gets it all across.
"""

import math
from collections import deque
from collections.abc import Container
from dataclasses import dataclass

from msgspec import msgpack

from zmr.protocol import limits
from zmr.protocol.messages import Printed, WorkerOrders, WorkerReport
from zmr.protocol.model import JobId, Outcome

_PRINT_OVERHEAD = 20  # bytes


@dataclass(slots=True)
class _Entry:
    outcome: Outcome
    is_known: bool  # The broker has it from an earlier session, so its number will do.
    sent_at: float = -math.inf


class Untold:
    def __init__(self) -> None:
        self.outcomes: dict[int, _Entry] = {}
        self._printed: deque[Printed] = deque()
        self._prints = 0
        self._was_full = False  # The last report had no room for everything.

    def add_print(self, job: JobId, stream: int, text: str) -> None:
        self._prints += 1
        self._printed.append(Printed(number=self._prints, job=job, stream=stream, text=text))

    def add(self, outcome: Outcome, *, known: Container[int] = ()) -> None:
        """`known` are the fingerprints of those that the broker has."""
        is_known = bool(known) and outcome.fingerprint() in known
        self.outcomes[outcome.attempt] = _Entry(outcome, is_known)

    def drop(self, job: JobId) -> None:
        self.outcomes = {n: each for n, each in self.outcomes.items() if each.outcome.job != job}

    def hear(self, orders: WorkerOrders) -> bool:
        """True if the broker has taken some, and others have been waiting for that."""
        took_prints = bool(self._printed) and self._printed[0].number <= orders.printed
        while self._printed and self._printed[0].number <= orders.printed:
            self._printed.popleft()
        for attempt in orders.heard:
            self.outcomes.pop(attempt, None)
        was_full = self._was_full
        self._was_full = was_full and not (took_prints or orders.heard)
        return was_full and not self._was_full

    def fill(self, report: WorkerReport, *, patience: float, now: float) -> None:
        """An outcome goes again once it has waited `patience` seconds for its acknowledgement."""
        # The end of a job would cut off any of its prints that came after its outcomes.
        still_printing = self._add_prints(report)
        room = limits.REPORT
        for attempt, entry in self.outcomes.items():
            is_due = now - entry.sent_at > patience and entry.outcome.job not in still_printing
            if entry.is_known:
                entry.is_known = False
                entry.sent_at = now
                report.known.append(attempt)
            elif is_due and room > 0:
                room -= len(msgpack.encode(entry.outcome))
                entry.sent_at = now
                report.outcomes.append(entry.outcome)
            else:
                report.ended.append(attempt)
        self._was_full = room <= 0 or bool(still_printing)

    def _add_prints(self, report: WorkerReport) -> set[JobId]:
        """Gives the jobs that have more than there was room for."""
        room = limits.REPORT
        lines = iter(self._printed)
        while room > 0 and (line := next(lines, None)):
            room -= len(line.text) + _PRINT_OVERHEAD
            report.printed.append(line)
        return {line.job for line in lines}
