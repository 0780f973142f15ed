"""When each of a job's attempts ran, and where. What went wrong is kept longest."""

from collections import deque
from collections.abc import Iterable

from zmr.core.jobs.attempts import Attempt, Fate, Purpose
from zmr.protocol.model import Phase, TaskKind
from zmr.protocol.status import Span

_PLAIN_SPANS = 600
_NOTABLE_SPANS = 200


class Timeline:
    def __init__(self, began: float) -> None:
        """If the job began under an earlier broker, then `began` is before this one's time."""
        self._began = began
        self._plain: deque[Span] = deque(maxlen=_PLAIN_SPANS)
        self._notable: deque[Span] = deque(maxlen=_NOTABLE_SPANS)

    def add(self, attempt: Attempt, now: float) -> None:
        """Of one that has just ended."""
        if attempt.phase is Phase.WAITING and attempt.seconds is None:
            return  # It never ran.
        span = self._span(attempt, str(attempt.fate), now)
        is_plain = attempt.fate is Fate.FINISHED and not span.why
        (self._plain if is_plain else self._notable).append(span)

    def spans(self, active: Iterable[Attempt], now: float) -> list[Span]:
        under_way = [
            self._span(attempt, attempt.phase.name.lower(), now)
            for attempt in active
            if attempt.phase is not Phase.WAITING
        ]
        return [*self._plain, *self._notable, *under_way]

    def _span(self, attempt: Attempt, fate: str, now: float) -> Span:
        # A part's seconds are those of all its tasks, which may have run side by side.
        timed_by_worker = attempt.seconds is not None and attempt.task.kind is not TaskKind.PART
        start = now - (attempt.seconds or 0) if timed_by_worker else attempt.phase_began
        return Span(
            worker=attempt.worker_name,
            task=str(attempt.task),
            start=round(max(start - self._began, 0), 3),
            end=round(now - self._began, 3),
            fate=fate,
            why="" if attempt.purpose is Purpose.MOVE else attempt.purpose.value,
        )
