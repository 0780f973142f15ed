"""`zmr.count`."""

import numbers
from contextvars import ContextVar

from zmr.protocol import limits
from zmr.text import one_line

Counters = dict[str, int | float]

_current: ContextVar[Counters] = ContextVar("counters")
_latest: Counters | None = None  # for threads that a job's function starts


def count(name: str, n: float = 1) -> None:
    """Add to a counter of the running job; see `Result.counters`. Outside a job, do nothing."""
    counters = _current.get(_latest)
    if counters is None:
        return
    if type(n) is not int:
        if not isinstance(n, numbers.Real):
            raise TypeError(f"zmr.count adds a number, not {type(n).__name__}")
        n = int(n) if isinstance(n, numbers.Integral) else float(n)
    if not isinstance(name, str):
        raise TypeError(f"a counter's name is a str, not {type(name).__name__}")
    counters[name] = counters.get(name, 0) + n


def begin() -> Counters:
    """Start an attempt's counters from nothing."""
    global _latest
    _latest = {}
    _current.set(_latest)
    return _latest


def sendable(counters: Counters) -> Counters:
    if len(counters) > limits.MAX_COUNTERS:
        raise ValueError(f"a task may have {limits.MAX_COUNTERS} counters; yield pairs instead")
    return {one_line(name): n if abs(n) < 1 << 63 else float(n) for name, n in counters.items()}
