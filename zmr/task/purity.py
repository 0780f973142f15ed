"""Catch a function whose output depends on what it was given earlier.

Each process sees only some of the records, so such a function can't give the plain loop's result.

The check looks at a few short steps of the real work. If a step has changed what the function
captured, and was quick, its records are played again on copies: in order, in order once more, and
backwards from an earlier state. A memo gives each record the same output all three times. A clock
or `random` gives outputs that differ, but not in the same way twice. What differs in the same way
round after round depends on the order of the records.
"""

import io
import logging
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import partial
from itertools import islice
from time import perf_counter
from types import FunctionType, GeneratorType
from typing import Any

from zmr.data.codec import Codec
from zmr.protocol.work import Cause, Fault
from zmr.task import changes, counters
from zmr.task.attempt import Failed
from zmr.task.captured import Key, Snapshot
from zmr.task.changes import Change, Changed
from zmr.task.program import Program

SLOW = 0.02  # seconds for a step, above which nothing in it is played again
_FIRST_LOOKS = 4  # are taken whatever they cost
_GROWTH_REPLAYS = 4  # after which what only grows is taken for a memo
_ROUNDS = 20  # A coin that is tossed for each output passes one in four.
_MOST_OUTPUTS = 1000  # of one record
# The seconds that the check may take: at first, and for each second of work.
_BUDGET = (0.02, 0.005)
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
}

# Calls a function with one record, and gives its outputs.
Call = Callable[[Callable[..., Any], Any], Iterable[Any]]
# By the position of a record and of one of its outputs.
Outputs = dict[tuple[int, int], bytes]


def call_reduce(fn_reduce: Callable[..., Any], group: tuple[Any, list[Any]]) -> Iterable[Any]:
    result = fn_reduce(*group)
    return result if type(result) is GeneratorType else [result]


class PurityCheck:
    """For one function, over all of the tasks that one process runs."""

    def __init__(self, name: str, program: Program, codec: Codec) -> None:
        self.stride = 1  # how many records make a quick step
        self._name = name
        self._codec = codec
        self._functions = {name: getattr(program, name)}
        self._functions["fn_reduce"] = self._fn_reduce = program.fn_reduce
        self._earliest: Snapshot | None = None  # since which no step was slow
        self._latest = self._snapshot()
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
        untouched = (
            self._pickled(records) if self._changed else None
        )  # A map may change its record.
        started = perf_counter()
        yield
        seconds = perf_counter() - started
        after, last = self._snapshot(), self._latest or before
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
        self._latest, self._latest_is_current = after, True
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
        with _unheard():
            if _differ_alike(partial(self._in_three_orders, records, call, earliest, before)):
                raise self._failure(self._name)
            if self._reduce_may_read_changes(after):
                reduced = partial(self._reduced_before_and_after, records, call, earliest, after)
                if _differ_alike(reduced):
                    raise self._failure("both")

    def _reduce_may_read_changes(self, state: Snapshot) -> bool:
        if self._name != "fn_map" or self._fn_reduce is None:
            return False
        return state.shares(set(self._changed), Snapshot({"fn_reduce": self._fn_reduce}))

    def _failure(self, culprit: str) -> Failed:
        worst_first = sorted(self._changed.values(), key=lambda each: -each.how)
        names = list(dict.fromkeys(repr(each.name) for each in worst_first))
        return Failed(Fault(Cause.PROGRAM, _ADVICE[culprit].format(names=" or ".join(names[:5]))))

    def _in_three_orders(
        self, records: bytes, call: Call, earliest: Snapshot, before: Snapshot
    ) -> list[Outputs]:
        def copies() -> list[tuple[int, Any]]:
            return list(enumerate(self._codec.loads(records, trusted=True)))

        with before.copy_in_place():
            played = [self._play(self._name, call, copies()) for _ in range(2)]
        with earliest.copy_in_place():
            return [*played, self._play(self._name, call, reversed(copies()))]

    def _reduced_before_and_after(
        self, records: bytes, call: Call, earliest: Snapshot, after: Snapshot
    ) -> list[Outputs]:
        played = []
        for state in (earliest, after):
            groups: list[tuple[Any, list[Any]]] = []
            with after.copy_in_place(), suppress(Exception):
                for record in self._codec.loads(records, trusted=True)[:8]:
                    pairs = islice(call(self._functions["fn_map"], record), 2)
                    groups += [(key, [value]) for key, value in pairs]
            with state.copy_in_place():
                played.append(self._play("fn_reduce", call_reduce, enumerate(groups)))
        return played

    def _play(self, name: str, call: Call, records: Iterable[tuple[int, Any]]) -> Outputs:
        outputs: Outputs = {}
        for position, record in records:
            with counters.apart() as counted:
                try:
                    given = islice(call(self._functions[name], record), _MOST_OUTPUTS)
                    for number, output in enumerate(given):
                        outputs[position, number] = _spelling(output)
                except BaseException as error:
                    outputs[position, -1] = type(error).__name__.encode()
            # A memo may well count its misses, and that is no fault in the result.
            if counted and self._overwrites:
                outputs[position, -2] = _spelling(counted)
        return outputs


def _differ_alike(play: Callable[[], list[Outputs]]) -> bool:
    """Whether some output differs between the ways of playing, and in the same way every time."""
    first = play()
    places = set[tuple[int, int]]().union(*first)
    suspects = {place for place in places if len({way.get(place) for way in first}) > 1}
    for _ in range(_ROUNDS):
        if not suspects:
            return False
        again = play()
        suspects = {p for p in suspects if [w.get(p) for w in again] == [w.get(p) for w in first]}
    return bool(suspects)


class _Speller(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType) and value is not str:
            return str, (value.__qualname__,)
        return NotImplemented


def _spelling(output: Any) -> bytes:
    """Equal for equal outputs, whichever of their parts are one object."""
    speller = _Speller(file := io.BytesIO(), 5)
    speller.fast = True
    with suppress(Exception):
        speller.dump(output)
        return file.getvalue()
    return b""


@contextmanager
def _unheard() -> Iterator[None]:
    """What a record prints or logs, the caller has had once."""
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
            yield
    finally:
        logging.disable(disabled)
