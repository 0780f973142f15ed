"""Catch a function that carries state from one record to the next.

Each process sees only some of the records, so such a function can't give the plain loop's result.
The check looks at what the functions have captured, after a process's first records, then ever more
seldom, and after each task. The only change that it allows is to *fill* an empty place, as a memo
does, or a model that is loaded on first use. A kept record looks like that at first, so each task
reports some of what it filled, and the job fails if two tasks disagree.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from functools import cached_property
from itertools import islice
from numbers import Number
from operator import itemgetter
from types import CodeType
from typing import Any

from xxhash import xxh3_64_digest

from zmr.caller import functions, spelling
from zmr.engine.context import Failed, TaskContext
from zmr.engine.program import Step
from zmr.engine.watch import Change, Watch, are_equal, digest
from zmr.engine.writes import Writes
from zmr.protocol import impurity
from zmr.protocol.model import Cause, Fault, Fill, TaskId, TaskKind
from zmr.text import one_line

_FIRST_LOOKS = 3  # records, after each of which there is one
_REPORTED = 16  # keys of each variable
_SCALARS = (type(None), bool, int, str)


class _Impure(Exception):
    """Has the variable's name, and what the function does to it."""


class PurityCheck:
    """For all of the tasks that one process runs."""

    def __init__(self, steps: list[Step]) -> None:
        self._steps = steps
        self._done = Counter[object]()  # records or keys, by kind of task and step
        self._next_look: dict[object, int] = {}
        self._impure: _Impure | None = None
        self._filled = defaultdict[str, list[tuple[Any, Any]]](list)  # in this task, by variable
        self._overwritten: set[tuple[int, str]] = set()  # variables, by their holders' ids
        self._read_later: dict[object, dict[str, set[str]]] = {}
        self.watch_afresh()

    def watch_afresh(self) -> None:
        """Take all as it is now, since zmr or an import has changed it."""
        roots = [each for step in self._steps for each in step.functions.items()]
        self._watch = Watch([*roots, *(("", module) for module in functions.modules_here)])
        vars(self).pop("_writes", None)

    @cached_property
    def _writes(self) -> Writes:
        return Writes(each.__code__ for each in self._watch.functions)

    @contextmanager
    def excusing(self) -> Iterator[None]:
        self._look()
        yield
        self.watch_afresh()

    def stride(self, context: TaskContext) -> int:
        """How many records or keys may pass before the next call of `passed`."""
        return self._next_look.get(_role(context), 1) - self._done[_role(context)]

    def passed(self, count: int, context: TaskContext) -> None:
        self._done[_role(context)] += count
        if self.stride(context) <= 0:
            done = self._done[_role(context)]
            later = max(4 * done, self._watch.size)  # The looks then cost less than the records.
            self._next_look[_role(context)] = done + 1 if done < _FIRST_LOOKS else later
            self._check(context)

    def finish(self, context: TaskContext) -> list[Fill]:
        """Call after each task."""
        self._check(context)
        filled = self._filled
        self._filled = defaultdict(list)
        return [fill for label, pairs in filled.items() for fill in _sample(label, pairs)][:200]

    def _check(self, context: TaskContext) -> None:
        task = context.order.task
        filled = self._look()
        if self._impure:
            raise Failed(Fault(Cause.PROGRAM, impurity.carried(task.kind, *self._impure.args)))
        for reader, names in self._only_read_after(task).items() if filled else ():
            if label := min((each for each in filled if _last(each) in names), default=None):
                raise Failed(Fault(Cause.PROGRAM, impurity.shared(task.kind, label, reader)))

    def _look(self) -> set[str]:
        """Gives the variables that have been filled since the last look."""
        filled: set[str] = set()
        beside: set[str] = set()
        loaders: set[CodeType] = set()
        try:
            for change in self._watch.changes():
                for label, is_beside in self._fills_in(change):
                    (beside if is_beside else filled).add(label)
                    is_a_model = change.has_names or self._writes.only_loads(_last(label))
                    if is_a_model and not is_beside:
                        loaders |= self._writes.writers[_last(label)]
            # Where a model is loaded, a flag says so. Anywhere else it says "seen".
            for label in sorted(beside):
                if loaders.isdisjoint(self._writes.writers[_last(label)]):
                    raise _Impure(label, "overwrites it")
        except _Impure as impure:
            self._impure = self._impure or impure
        return filled

    def _fills_in(self, change: Change) -> Iterator[tuple[str, bool]]:
        """Each variable that was filled, and whether that needs a model beside it. It may raise."""
        place, holder, before, after, has_names = change
        writes = self._writes
        if type(before) is int:  # a digest
            raise _Impure(place.label, "overwrites it")
        if type(before) is list and len(before) == len(after):
            before, after = dict(enumerate(before)), dict(enumerate(after))
        if type(before) is not dict:
            if before or not (place.in_library or writes.only_loads(_last(place.label))):
                raise _Impure(place.label, "adds to it, or takes from it")
            yield place.label, False
            return
        has_a_limit = place.in_library or _last(place.label) in writes.measured
        if not has_a_limit and (gone := before.keys() - after.keys()):
            raise _Impure(place.of(min(gone)).label if has_names else place.label, "takes from it")
        new = {k: v for k, v in after.items() if k not in before or not are_equal(before[k], v)}
        if not has_names:
            self._refuse_marks(change, new, writes)
        for key, value in new.items():
            label = place.of(key).label if has_names else place.label
            name = _last(label)
            old = before.get(key)
            # A model's loader may also set its size, say, but only once.
            is_first = has_names and (id(holder), key) not in self._overwritten
            if not (_is_empty(old) or is_first):
                raise _Impure(label, "overwrites it")
            if has_names and name in writes.decisive and not place.is_item:
                raise _Impure(label, "treats the record that sets it unlike the others")
            if has_names:
                self._overwritten.add((id(holder), key))
            may_differ = writes.may_keep_records(name) if has_names else not writes.only_loads(name)
            if may_differ and not (place.in_library or place.is_item):
                self._filled[label].append((None if has_names else key, value))
            is_a_flag = value is True and (old is False or not (has_names or may_differ))
            yield label, is_a_flag or not _is_empty(old)

    def _refuse_marks(self, change: Change, new: dict[Any, Any], writes: Writes) -> None:
        name = _last(change.place.label)
        if type(change.before) is list:
            return
        values = list(change.after.values())
        in_order = (list(range(first, first + len(values))) for first in (0, 1))
        is_numbering = (
            name in writes.measured
            and len(values) > 1
            and any(are_equal(values, each) for each in in_order)
        )
        is_only_read = isinstance(change.holder, defaultdict) and name not in writes
        are_marks = all(type(each) in _SCALARS for each in new.values()) and not is_only_read
        is_marking = is_numbering or (are_marks and writes.only_marks(name))
        if writes.is_only_asked(name) or (is_marking and not change.place.in_library):
            raise _Impure(change.place.label, "marks or numbers in it what it has seen")

    def _only_read_after(self, task: TaskId) -> dict[str, set[str]]:
        """The names that later functions read, but wouldn't fill in their own processes."""
        if (role := (task.kind, task.step)) not in self._read_later:
            reduce = [self._steps[task.step].fn_reduce] if task.kind is TaskKind.MAP else []
            later = [f for step in self._steps[task.step + 1 :] for f in step.functions.values()]
            self._read_later[role] = {
                "fn_reduce": self._only_read_by(reduce),
                "A later step": self._only_read_by(later),
            }
        return self._read_later[role]

    def _only_read_by(self, roots: list[Any]) -> set[str]:
        captured = Watch((("", each) for each in roots), with_globals=False).functions
        codes = {each.__code__ for each in captured}
        names: set[str] = set()
        while not names.issuperset(more := _names_in(codes)):
            names |= more
            codes |= {each.__code__ for each in self._watch.functions if each.__name__ in names}
        writes = Writes(codes)
        return {name for name in names if name not in writes}


def _role(context: TaskContext) -> object:
    return context.order.task.kind, context.order.task.step


def _last(label: str) -> str:
    return label.rpartition(".")[2]


def _names_in(codes: set[CodeType]) -> set[str]:
    parts = (part for code in codes for part in spelling.nested(code))
    return {name for part in parts for name in (*part.co_names, *part.co_freevars)}


def _is_empty(value: Any) -> bool:
    is_bare = type(value) in (dict, frozenset, list, set, tuple) and not value
    return is_bare or value is None or value is False or type(value) is object


def _sample(label: str, pairs: list[tuple[Any, Any]]) -> Iterator[Fill]:
    """Those with the lowest keys, so that two tasks with keys in common report the same ones."""
    keyed = ((found, value) for key, value in pairs if (found := _digest(key)) is not None)
    for key, value in heapq.nsmallest(_REPORTED, keyed, key=itemgetter(0)):
        if (found := _digest(value)) is not None:
            yield Fill(variable=one_line(label, 100), key=key, value=found)


def _digest(value: object) -> bytes | None:
    """The same in every process for equal readings or rows. Anything else has none."""
    try:
        return xxh3_64_digest(ascii(_plain(value, depth=3)).encode())
    except (TypeError, ValueError):
        return None


def _plain(value: Any, *, depth: int) -> object:
    if isinstance(value, str | bytes | Number | date | time | timedelta | None):
        return value
    if hasattr(type(value), "shape"):
        return digest(value)
    if not depth:
        raise TypeError
    if isinstance(value, dict | list | tuple):
        items = islice(value.items() if isinstance(value, dict) else value, 100)
        return [_plain(each, depth=depth - 1) for each in items]
    if is_dataclass(value):
        return _plain([getattr(value, each.name, None) for each in fields(value)], depth=depth)
    raise TypeError
