"""Catch a function whose output depends on what it was given earlier.

Each process sees only some of the records, so such a function can't give the plain loop's result.

The check looks at short steps of the real work, for a small part of its time. If a step has changed
what the function captured, and was quick, `replay` says whether the order of its records matters.
"""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import perf_counter
from typing import Any

from zmr.data.codec import Codec
from zmr.engine import changes, followers
from zmr.engine.captured import Key, Snapshot, captures_nothing
from zmr.engine.changes import Change, Changed
from zmr.engine.context import Failed
from zmr.engine.followers import Follower
from zmr.engine.program import Step
from zmr.engine.replay import Call, Inconclusive, Replay
from zmr.protocol.model import Cause, Fault

SLOW = 0.02  # seconds for a step, above which nothing in it is played again
_FIRST_LOOKS = 4  # are taken whatever they cost
_GROWTH_REPLAYS = 4  # after which what only grows is taken for a memo
# The seconds that the check may take: at first, and for each second of work.
_BUDGET = (0.005, 0.005)
_BUDGET_ONCE_CHANGED = (0.2, 0.02)

_ADVICE = {
    "fn_map": """\
fn_map's output depends on earlier records, through {names}.
Each process sees only some of them. To go through a file in order, keep that state within one call:

    def fn_map(path):
        previous = None
        for row in zmr.csv(path):
            ...

    zmr.run(fn_map, fn_reduce, zmr.paths("trips/*.csv"))

For random numbers, call the `random` module, or seed a new generator from the record.""",
    "fn_reduce": """\
fn_reduce's output depends on earlier keys, through {names}.
Each process sees only some of them. Rank or add up the keys in a loop over the result.""",
    "both": """\
fn_reduce reads {names}, which fn_map changes, but they run in different processes.
Yield what the reduce needs as a part of the values.""",
    "later": """\
A later step reads {names}, which {function} changes, but they run in different processes.
Pass on what that step needs as a part of the values, or work it out in a job of its own.""",
}


class PurityCheck:
    """For one function, over all of the tasks that one process runs."""

    def __init__(self, name: str, steps: list[Step], codec: Codec) -> None:
        """The function is of the first of `steps`, which go on to the end of the job."""
        self.stride = 1  # how many records make a quick step
        self._name = name
        self._codec = codec
        self._followers = list(followers.after(name, steps))
        self._functions = {name: getattr(steps[0], name)}
        self._functions |= {each.name: each.function for each in self._followers}
        self._earliest: Snapshot | None = None  # since which no step was slow
        self._latest = None if captures_nothing(self._functions[name]) else self._snapshot()
        self._latest_is_current = True
        self._changed: dict[Key, Changed] = {}  # so far
        self._looks = 0
        self._replays = 0
        self._worked = 0.0
        self._spent = 0.0

    @property
    def due(self) -> bool:
        """Whether the next step should be a short one, to be `watching`."""
        if self._latest is None or not self._latest.may_change:
            return False
        at_first, share = _BUDGET_ONCE_CHANGED if self._changed else _BUDGET
        return self._looks < _FIRST_LOOKS or self._spent < at_first + share * self._worked

    @contextmanager
    def not_watching(self) -> Iterator[None]:
        began = perf_counter()
        yield
        self._worked += (seconds := perf_counter() - began)
        self._latest_is_current = False
        if seconds > SLOW:
            self._earliest = None

    @contextmanager
    def watching(self, records: list[Any], call: Call, *, share: float = 1) -> Iterator[None]:
        """`records` may be filled or emptied during the step. `share` is their part of its work."""
        began = perf_counter()
        before = self._latest if self._latest_is_current else self._snapshot()
        # A map may change its record, but a copy is worth making only once it is suspected.
        untouched = self._pickled(records) if self._changed else None
        started = perf_counter()
        yield
        seconds = perf_counter() - started
        after = self._snapshot()
        last = self._latest or before
        if seconds > SLOW:
            # From here on, whatever was slow to load or to work out is already there.
            self._earliest = before = after
            self.stride = max(self.stride // 4, 1)
        elif seconds < SLOW / 4:
            self.stride = min(2 * self.stride, 1 << 16)
        self._earliest = self._earliest or before
        if records and seconds * share <= SLOW and last and before and after:
            with suppress(pickle.PickleError, RecursionError):
                if self._worth_replaying(last, after):
                    self._examine(untouched or self._pickled(records), call, before, after)
        self._latest = after
        self._latest_is_current = True
        self._looks += 1
        self._worked += seconds
        self._spent += perf_counter() - began - seconds

    def _snapshot(self) -> Snapshot | None:
        with suppress(Exception):
            return Snapshot(self._functions)
        return None

    def _pickled(self, records: list[Any]) -> bytes | None:
        with suppress(Exception):
            return self._codec.dumps(records)
        return None

    @property
    def _overwrites(self) -> bool:
        return any(each.how is Change.OVERWRITTEN for each in self._changed.values())

    def _worth_replaying(self, last: Snapshot, after: Snapshot) -> bool:
        changed = changes.between(last, after) if after != last else {}
        for key, change in changed.items():
            self._changed[key] = max(change, self._changed.get(key, change), key=lambda c: c.how)
        # What has been overwritten may have come back to the same value by the end of a step.
        return self._overwrites or (bool(changed) and self._replays < _GROWTH_REPLAYS)

    def _examine(
        self, records: bytes | None, call: Call, before: Snapshot, after: Snapshot
    ) -> None:
        if records is None:
            return
        self._replays += 1
        earliest = self._earliest or before
        replay = Replay(
            functions=self._functions,
            name=self._name,
            call=call,
            records=records,
            codec=self._codec,
            with_counters=self._overwrites,  # A memo may well count its misses.
        )
        try:
            if replay.order_matters(earliest=earliest, before=before):
                raise self._failure(self._name)
            for chain in self._chains_to_readers(after):
                if replay.changes_the_last(chain, earliest=earliest, after=after):
                    raise self._failure("both" if chain[-1].name == "fn_reduce" else "later")
        except Inconclusive:
            self._earliest = after
            if self._overwrites and replay.order_matters_from_here(after):
                raise self._failure(self._name) from None

    def _chains_to_readers(self, state: Snapshot) -> Iterator[list[Follower]]:
        """For each later function that may read what has changed, the functions up to it."""
        for length, follower in enumerate(self._followers, 1):
            if state.shares(set(self._changed), Snapshot({follower.name: follower.function})):
                yield self._followers[:length]

    def _failure(self, culprit: str) -> Failed:
        worst_first = sorted(self._changed.values(), key=lambda each: -each.how)
        names = list(dict.fromkeys(repr(each.name) for each in worst_first))
        advice = _ADVICE[culprit].format(names=" or ".join(names[:5]), function=self._name)
        return Failed(Fault(Cause.PROGRAM, advice))
