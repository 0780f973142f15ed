"""When each of a job's attempts ran, and where. Bounded, and what went wrong is kept longest."""

from collections import deque
from collections.abc import Iterable
from typing import Any

from zmr.core.tasks import Attempt
from zmr.protocol.model import Phase

_PLAIN, _NOTABLE = 600, 200
_FIELDS = "worker", "task", "start", "end", "fate", "why"


class Timeline:
    def __init__(self, began: float) -> None:
        self.ended: list[Attempt] = []  # since the last `advance`
        self._began = began
        self._plain: deque[tuple[Any, ...]] = deque(maxlen=_PLAIN)
        self._notable: deque[tuple[Any, ...]] = deque(maxlen=_NOTABLE)

    def advance(self, now: float) -> None:
        for attempt in self.ended:
            if attempt.phase is not Phase.WAITING or attempt.seconds is not None:
                plain = attempt.fate == "finished" and not (attempt.backup or attempt.retry)
                (self._plain if plain else self._notable).append(
                    self._span(attempt, attempt.fate, now)
                )
        self.ended.clear()

    def spans(self, active: Iterable[Attempt], now: float) -> list[dict[str, Any]]:
        going = [
            self._span(a, a.phase.name.lower(), now) for a in active if a.phase != Phase.WAITING
        ]
        return [
            dict(
                zip(
                    _FIELDS, (worker, str(task), round(start, 3), round(end, 3), *rest), strict=True
                )
            )
            for worker, task, start, end, *rest in [*self._plain, *self._notable, *going]
        ]

    def _span(self, attempt: Attempt, fate: str, now: float) -> tuple[Any, ...]:
        start = attempt.since if attempt.seconds is None else now - attempt.seconds
        why = "backup" if attempt.backup else "retry" if attempt.retry else ""
        times = max(start - self._began, 0), now - self._began
        return attempt.worker.name, attempt.task.id, *times, fate, why
