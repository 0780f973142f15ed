"""Rows as the search for a header sees them: by their widths, and the kinds of their cells."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile, zip_longest

from zmr.inputs import decoding
from zmr.inputs.csv.cells import Kind, kinds_of
from zmr.inputs.csv.grammar import ROW_ENDS, Grammar, bare

SAMPLE = 8  # rows below a header, by which its table is judged
COMMENT_MARKS = ("#", "//")
SURE_COMMENT_MARKS = ("# ", "##", "// ")  # A cell such as "#12" or "#ff0000" begins otherwise.

_MOST_COMMENTS = 400  # that are passed over in search of a sample
_LINE = re.compile(r"\0*+[^\r\n\0]*+(?:\r\n|[\r\n\0]|\Z)")
_DIGITS = re.compile(r"\d+")


class Refusal(Exception):
    """The file can't be read as it was described. `at` is the position of the row to name."""

    def __init__(self, reason: str, *, at: int) -> None:
        super().__init__(reason)
        self.at = at


@dataclass(slots=True, kw_only=True, eq=False)
class Row:
    cells: list[str]  # They are stripped, and those that are empty at the end are left out.
    kinds: list[Kind]
    width: int  # It counts the empty cells at the end too.
    marked: bool  # whether it begins as a comment does
    after_blank: bool
    end: str  # its last character, if that is a line end or a NUL
    start: int
    stop: int

    @property
    def has_figure(self) -> bool:
        return Kind.FIGURE in self.kinds

    @property
    def leads_with_figure(self) -> bool:
        """As most rows of a log do, with the time, and few lines of a preamble."""
        for kind in self.kinds:
            if kind is not Kind.BLANK:
                return kind is Kind.FIGURE
        return False

    @property
    def words(self) -> dict[int, str]:
        return {at: self.cells[at] for at, kind in enumerate(self.kinds) if kind is Kind.WORD}

    @property
    def is_sure_comment(self) -> bool:
        return self.marked and (self.width == 1 or self.cells[0].startswith(SURE_COMMENT_MARKS))

    @property
    def label(self) -> str:
        """What a line of a preamble has in common with that line of the next preamble."""
        return _DIGITS.sub("", self.cells[0].partition(":")[0])

    def fits(self, count: int) -> bool:
        """Whether it is a full row of a table with that many columns."""
        return len(self.cells) <= count <= self.width

    def is_like(self, other: "Row") -> bool:
        return (
            self.kinds == other.kinds and self.kinds[0] is Kind.WORD and self.label == other.label
        )


class Excerpt:
    """A stretch of a file's text, in which rows are parsed when they are asked for."""

    def __init__(self, text: str, grammar: Grammar, *, start: int, stop: int) -> None:
        self.text = text
        self.grammar = grammar
        self.start = start
        self.stop = stop
        self.opening: Row | None = None  # the file's first row, which a new preamble would repeat
        self._parsed: dict[int, Row | None] = {}
        self._samples: dict[tuple[int, int], list[Row]] = {}

    def rows(self, start: int | None = None) -> Iterator[Row]:
        """Those that aren't blank."""
        at = self.start if start is None else start
        while True:
            if at not in self._parsed:
                self._parsed[at] = self._parse_from(at)
            if (row := self._parsed[at]) is None:
                return
            yield row
            at = row.stop

    def above(self, row: Row) -> list[Row]:
        """All the rows before it, but for comments."""
        earlier = takewhile(lambda other: other.start < row.start, self.rows())
        return [other for other in earlier if not other.is_sure_comment]

    def below(
        self, header: Row, *, after: Row | None = None, until: Callable[[Row], bool] | None = None
    ) -> list[Row]:
        """A sample of the rows under a header, or under its units, up to the next heading."""
        start = (after or header).stop
        if (header.start, start) not in self._samples:
            self._samples[header.start, start] = self._sample_below(header, start)
        sample = self._samples[header.start, start]
        return list(takewhile(lambda row: not until(row), sample) if until else sample)

    def last_rows(self, count: int = 3) -> list[Row]:
        """The last whole ones, by which any preamble is long past."""
        start = self.stop
        for _ in range(count + SAMPLE):  # Some may be blank, cut, or comments.
            start = self._start_of_line_before(start)
        rows = [row for row in self.rows(start) if row.end != "\0" and not row.is_sure_comment]
        if len(rows) > 1 and not rows[-1].end and rows[-1].width < rows[-2].width:
            rows.pop()
        return rows[-count:]

    def line_of(self, row: Row) -> int:
        """How many lines of the text are above it."""
        return decoding.count_lines(self.text[: row.start])

    def _sample_below(self, header: Row, start: int) -> list[Row]:
        opening = None if header is self.opening else self.opening

        def is_in_the_table(row: Row) -> bool:
            if Kind.WORD not in row.kinds:
                return True
            return not repeats(row, header.cells) and not (opening and row.is_like(opening))

        return sample_of(takewhile(is_in_the_table, self.rows(start)))

    def _start_of_line_before(self, at: int) -> int:
        end = "\n" if self.text.find("\n", self.start, at) >= 0 else "\r"
        return max(self.start, self.text.rfind(end, self.start, max(self.start, at - 1)) + 1)

    def _parse_from(self, first: int) -> Row | None:
        at = first
        while at < self.stop:
            raw = self._text_of_row(at)
            line = bare(raw)
            cells = list(map(str.strip, self.grammar.split(line)))
            width = len(cells)
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                return Row(
                    cells=cells,
                    kinds=kinds_of(cells),
                    width=width,
                    marked=line.startswith(COMMENT_MARKS),
                    after_blank=at > first,
                    end=raw[-1] if raw.endswith(ROW_ENDS) else "",
                    start=at,
                    stop=at + len(raw),
                )
            at += len(raw)
        return None

    def _text_of_row(self, at: int) -> str:
        """A preamble is free text, so a quote there that is never closed swallows no line."""
        line = _LINE.match(self.text, at, self.stop)
        assert line  # It matches at the end too.
        if '"' in line[0]:
            row = self.grammar.row.match(self.text, at, self.stop)
            if row and row.end() > line.end() and self.grammar.is_sound(bare(row[0])):
                return row[0]
        return line[0]


def sample_of(rows: Iterable[Row]) -> list[Row]:
    """The first few that are neither comments nor cut short."""
    whole = (row for row in islice(rows, _MOST_COMMENTS) if row.end != "\0")
    return list(islice((row for row in whole if not row.is_sure_comment), SAMPLE))


def columns_of(kind: Kind, rows: Sequence[Row]) -> set[int]:
    """The columns in which most cells that aren't blank are of that kind."""
    if all(row.kinds == rows[0].kinds for row in rows):
        return {at for row in rows[:1] for at, other in enumerate(row.kinds) if other is kind}
    columns = zip_longest(*(row.kinds for row in rows), fillvalue=Kind.BLANK)
    return {
        at
        for at, column in enumerate(columns)
        if 2 * column.count(kind) > len(column) - column.count(Kind.BLANK)
    }


def mostly_fit(rows: Sequence[Row], header: Row) -> bool:
    return 2 * sum(row.fits(len(header.cells)) for row in rows) > len(rows)


def shared_names(row: Row, names: Sequence[str]) -> set[str]:
    """The words that a row has in common with a header, unless it has figures of its own."""
    shared = set(row.cells).intersection(names)
    if not shared:
        return shared
    figures = {cell for cell, kind in zip(row.cells, row.kinds, strict=True) if kind is Kind.FIGURE}
    return shared.intersection(row.words.values()) if figures <= shared else set()


def repeats(row: Row, names: Sequence[str]) -> bool:
    """Whether a row is that header again, though perhaps with other columns or in another order."""
    shared = shared_names(row, names)
    return len(shared) > 1 or (bool(shared) and row.cells == list(names))
