"""What every reader gives a map: runs of records that know where they came from."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from zmr.errors import InputError
from zmr.protocol import limits
from zmr.protocol.model import Skipped
from zmr.text import brief, one_line


class Reader:
    """What `zmr.csv`, `zmr.sql` and their kin give: the inputs of a job, or of a plain loop."""


class Chunk(NamedTuple):
    name: str | None  # the file's; None where a two-parameter map's records are pairs
    records: list[Any]
    locate: Callable[[int], str]  # says where the record at an index is, for an error
    # These two are for a chunk whose one record is a table.
    rows: int | None = None
    halves: Callable[[], list["Chunk"]] | None = None

    def part(self, start: int, stop: int) -> "Chunk":
        if start == 0 and stop >= len(self.records):
            return self
        return Chunk(self.name, self.records[start:stop], lambda index: self.locate(start + index))


def of_table(name: str | None, table: Any, locate_row: Callable[[int], str]) -> Chunk:
    rows = len(table)
    if rows == 1:
        return Chunk(name, [table], locate_row)
    middle = rows // 2

    def halves() -> list[Chunk]:
        return [
            of_table(name, table[:middle], locate_row),
            of_table(name, table[middle:], lambda row: locate_row(middle + row)),
        ]

    def locate(_: int) -> str:
        return f"the {rows:,} rows from {locate_row(0)}"

    return Chunk(name, [table], locate, rows=rows, halves=halves)


Reading = Iterator[Chunk | Skipped]  # the latter for a record that can't be read


class Bad(NamedTuple):
    """Stands for a record that can't be read."""

    text: object
    error: str
    cut: bool = False  # by a power cut
    fatal: bool = False  # It can't be skipped.

    def skipped(self, where: str) -> Skipped:
        kind = CutShort if self.cut else Skipped
        return kind(where, brief(self.text), one_line(self.error))


class CutShort(Skipped):
    """A record that a power cut has spoiled. That says nothing about the rest of its file."""


def cut_by_nuls(line: str) -> Bad:
    return Bad(line, "this line is cut short by NULs, as after a power cut", cut=True)


def split_at_bad_records(
    name: str, numbered: Iterable[tuple[int, Any]], locate: Callable[[int], str]
) -> Reading:
    """Make chunks of the records between the `Bad` ones."""

    def chunk(good: list[tuple[int, Any]]) -> Chunk:
        return Chunk(name, [record for _, record in good], lambda at: locate(good[at][0]))

    good: list[tuple[int, Any]] = []
    for number, record in numbered:
        if type(record) is not Bad:
            good.append((number, record))
            continue
        if good:
            yield chunk(good)
            good = []
        if record.fatal:
            raise InputError(f"{locate(number)}: {record.error}")
        yield record.skipped(locate(number))
    if good:
        yield chunk(good)


def numbered(word: str, first: int) -> Callable[[int], str]:
    return lambda index: f"{word} {first + index}"


def too_many_splits() -> InputError:
    return InputError(f"a job may have {limits.MAX_SPLITS:,} splits; raise split_size=")
