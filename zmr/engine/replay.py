"""Play some records again, on copies of what a function captured, and compare the outputs.

A memo gives each record the same output in any order. A clock or `random` gives outputs that
differ, but not in the same way twice. What differs alike round after round depends on the order.
"""

import io
import logging
import os
import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from itertools import islice
from types import FunctionType, GeneratorType
from typing import Any

from zmr.data.codec import Codec
from zmr.engine import counters, tripwires
from zmr.engine.captured import Snapshot
from zmr.engine.followers import Follower, Pair, reduce_group

_ROUNDS = 20  # A coin that is tossed for each output survives about one round in four.
_MOST_OUTPUTS = 1000  # of one record
_PAIRS_FOLLOWED = 2  # of one record, through the later functions
_RAISED = b"raised"

Call = Callable[[Callable[..., Any], Any], Iterable[Any]]  # gives a function's outputs for a record
Outputs = Counter[tuple[int, bytes]]  # by a record's position, and an output's spelling


class Inconclusive(Exception):
    """From an earlier state, these records do what can't be done on copies."""


def call_reduce(fn_reduce: Callable[..., Any], group: tuple[Any, list[Any]]) -> Iterable[Any]:
    result = fn_reduce(*group)
    return result if type(result) is GeneratorType else [result]


@dataclass(kw_only=True)
class Replay:
    functions: dict[str, Any]  # which a snapshot replaces with copies
    name: str  # of the one to play
    call: Call
    records: bytes  # pickled, since a function may change what it is given
    codec: Codec
    with_counters: bool

    def order_matters(self, *, earliest: Snapshot, before: Snapshot) -> bool:
        """In order and once more from `before`, against backwards from `earliest`."""

        def play() -> list[Outputs]:
            with _guarded(before):
                played = [self._forwards(), self._forwards()]
            if any(spelling == _RAISED for _, spelling in played[0]):
                raise Inconclusive  # The real step didn't raise.
            with _guarded(earliest):
                return [*played, self._backwards()]

        return _differ_alike(play) and not self._copying_matters(earliest)

    def order_matters_from_here(self, now: Snapshot) -> bool:
        """This sees less, but repeats no set-up, and ends where the real step did."""

        def play() -> list[Outputs]:
            with now.copy_in_place():
                return [self._forwards(), self._backwards(), self._forwards()]

        return _differ_alike(play)

    def changes_the_last(
        self, chain: list[Follower], *, earliest: Snapshot, after: Snapshot
    ) -> bool:
        """Whether the last of the functions that follow gives other outputs from the two states."""
        *between, last = chain

        def play() -> list[Outputs]:
            played = []
            for state in (earliest, after):
                pairs: list[Pair] = []
                with _guarded(after):
                    for _, record in self._numbered()[:8]:
                        with suppress(Exception), counters.apart():
                            pairs += self._passed_on(record, between)
                with _guarded(state):
                    played.append(self._play(last.name, last.call, enumerate(pairs)))
            return played

        return _differ_alike(play)

    def _passed_on(self, record: Any, chain: list[Follower]) -> list[Pair]:
        """The first pairs that come out of those functions for one record."""
        call = self.call if self.name == "fn_map" else reduce_group
        pairs = list(islice(call(self.functions[self.name], record), _PAIRS_FOLLOWED))
        for follower in chain:
            function = self.functions[follower.name]
            given = (each for pair in pairs for each in follower.call(function, pair))
            pairs = list(islice(given, _PAIRS_FOLLOWED))
        return pairs

    def _copying_matters(self, earliest: Snapshot) -> bool:
        """A copy of a set may have another order, which a memo's output could show."""

        def play() -> list[Outputs]:
            with _guarded(earliest):
                self._backwards()
                copy = Snapshot(self.functions)
                played = [self._forwards()]
                with copy.copy_in_place():
                    return [*played, self._forwards()]

        return _differ_alike(play)

    def _numbered(self) -> list[tuple[int, Any]]:
        return list(enumerate(self.codec.loads(self.records, trusted=True)))

    def _forwards(self) -> Outputs:
        return self._play(self.name, self.call, self._numbered())

    def _backwards(self) -> Outputs:
        return self._play(self.name, self.call, reversed(self._numbered()))

    def _play(self, name: str, call: Call, records: Iterable[tuple[int, Any]]) -> Outputs:
        outputs = Outputs()
        for position, record in records:
            with counters.apart() as counted:
                try:
                    for output in islice(call(self.functions[name], record), _MOST_OUTPUTS):
                        outputs[position, _spelling(output)] += 1
                except BaseException:
                    outputs[position, _RAISED] += 1
            if tripwires.tripped:
                raise tripwires.Tripped
            if counted and self.with_counters:
                outputs[position, _spelling(counted)] += 1
        return outputs


@contextmanager
def _guarded(state: Snapshot) -> Iterator[None]:
    try:
        with state.copy_in_place(tripwires.guard):
            yield
    except tripwires.Tripped:
        raise Inconclusive from None
    finally:
        tripwires.tripped.clear()


def _differ_alike(play: Callable[[], list[Outputs]]) -> bool:
    """Whether some output differs between the ways of playing, and in the same way every time."""
    with _unheard():
        first = play()
        outputs = set[tuple[int, bytes]]().union(*first)
        suspects = {output for output in outputs if len({way[output] for way in first}) > 1}
        for _ in range(_ROUNDS):
            if not suspects:
                return False
            again = play()
            suspects = {s for s in suspects if [w[s] for w in again] == [w[s] for w in first]}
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
