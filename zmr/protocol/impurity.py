"""Compare what tasks have filled in, and word the errors of `engine/purity.py`."""

from collections.abc import Iterable

from zmr.protocol.model import Cause, Fault, Fill, TaskKind

_FOR_A_MAP = """\
fn_map depends on earlier records, through {variable!r}: it {does}.
Each process sees only some of them. To go through a file in order, keep that state within one call:

    def fn_map(path):
        previous = None
        for row in zmr.csv(path):
            ...

    zmr.run(fn_map, fn_reduce, zmr.paths("trips/*.csv"))

To count, call zmr.count. To load something once, call a function under functools.cache.
For random numbers, call the `random` module, or seed a new generator from the record."""

_FOR_A_REDUCE = """\
fn_reduce depends on earlier keys, through {variable!r}: it {does}.
Each process sees only some of them. Rank or add up the keys in a loop over the result."""


def carried(kind: TaskKind, variable: str, does: str) -> str:
    advice = _FOR_A_REDUCE if kind is TaskKind.REDUCE else _FOR_A_MAP
    return advice.format(variable=variable, does=does)


def shared(kind: TaskKind, variable: str, reader: str) -> str:
    changer = "fn_reduce" if kind is TaskKind.REDUCE else "fn_map"
    return (
        f"{reader} reads {variable!r}, which {changer} changes, but they run in different "
        "processes.\nPass on what it needs as a part of the values."
    )


class Fills:
    """Of one stage's tasks. A memo has one value for a key in all of them, unlike a kept record."""

    def __init__(self) -> None:
        self._values: dict[tuple[str, bytes], bytes] = {}
        self._disputed = ""  # a variable

    def add(self, fills: Iterable[Fill]) -> None:
        for fill in fills:
            if self._values.setdefault((fill.variable, fill.key), fill.value) != fill.value:
                self._disputed = fill.variable

    def fault(self, kind: TaskKind) -> Fault | None:
        if not self._disputed:
            return None
        does = "leaves one value there in one process, and another in the next"
        return Fault(Cause.PROGRAM, carried(kind, self._disputed, does))
