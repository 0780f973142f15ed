"""Turn a section's rows into records. This is the one definition of what a row means."""

from collections.abc import Callable, Generator, Iterator
from functools import partial
from itertools import zip_longest

from zmr.inputs import decoding
from zmr.inputs.chunks import Bad, Chunk, cut_by_nuls, split_at_bad_records
from zmr.inputs.csv import cells as cell_values
from zmr.inputs.csv.grammar import ROW_ENDS, Grammar, bare
from zmr.inputs.csv.layout import Layout
from zmr.inputs.csv.names import lacks, positions
from zmr.inputs.csv.options import Options
from zmr.inputs.csv.regular import RegularReader, RowDict
from zmr.inputs.decoding import UNDECODED
from zmr.protocol import limits
from zmr.protocol.model import Skipped

_DOS_END = "\x1a"
_OPEN_QUOTE = (
    "a quote opens here and isn't closed where a cell ends, "
    "so there is no telling where the next row begins"
)


class RecordReader:
    """Reads the rows that have one layout, in the file of that name."""

    def __init__(
        self, layout: Layout, options: Options, *, name: str, regular: type[RegularReader]
    ) -> None:
        self.layout = layout
        self._options = options
        self._name = name
        self._grammar = Grammar(layout.delimiter)
        self._positions = positions(layout.names, options.columns)
        self._regular = regular(layout, options.columns)

    def read(
        self, text: str, *, cut: bool, where: Callable[[int], str]
    ) -> Generator[Chunk | Skipped, None, int]:
        """Give the records of some rows, and return how many lines they took.

        `cut` says that a last row with no end was cut. `where` names one of the lines.
        """
        end = len(text) if text.endswith(ROW_ENDS) else self._grammar.end_of_rows(text)
        rows = text[:end]
        last = text[end:]
        if last and rows.endswith("\0"):
            last = "\0" + last
        lines = yield from self._whole_rows(rows, where)
        yield from split_at_bad_records(
            self._name, self._numbered(last, line=lines, cut=cut), where
        )
        return lines + decoding.count_lines(last)

    def _whole_rows(
        self, rows: str, where: Callable[[int], str]
    ) -> Generator[Chunk | Skipped, None, int]:
        if regular := self._regular.read(rows):
            records, lines = regular
            yield Chunk(self._name, records, self._locator(rows, where))
            return lines
        parts = list(self._parts(rows))
        if len(parts) < 2:
            yield from split_at_bad_records(self._name, self._numbered(rows), where)
            return decoding.count_lines(rows)
        lines = 0
        for part in parts:  # One odd row shouldn't make a large block slow.
            lines += yield from self._whole_rows(part, partial(_below, where, lines))
        return lines

    def _parts(self, rows: str) -> Iterator[str]:
        """Each ends with a whole line, since what follows a NUL is read in the light of that."""
        start = 0
        stop = 0
        while len(rows) - stop > 2 * limits.READ:
            end = self._grammar.end_of_rows(rows, stop, stop + limits.READ)
            if end == stop:
                break
            stop = end
            if rows[stop - 1] == "\n":
                yield rows[start:stop]
                start = stop
        yield rows[start:]

    def _locator(self, rows: str, where: Callable[[int], str]) -> Callable[[int], str]:
        """Only an error asks on which line a record is, so that is found out only then."""
        lines: list[int] = []

        def locate(index: int) -> str:
            if not lines:
                lines.extend(line for line, _ in self._numbered(rows))
            return where(lines[index])

        return locate

    def _numbered(
        self, text: str, *, line: int = 0, cut: bool = False
    ) -> Iterator[tuple[int, RowDict | Bad]]:
        at = 0
        while at < len(text):
            match = self._grammar.row.match(text, at)
            row = text[at : match.end() if match else None]
            lone_nul = "\0" if text[at - 1 : at] == "\0" else ""  # It ended the row before.
            if (record := self._record(lone_nul + row, cut=cut)) is not None:
                yield line, record
            at += len(row)
            line += decoding.count_lines(row)

    def _record(self, row: str, *, cut: bool) -> RowDict | Bad | None:
        """None stands for a blank row or a comment."""
        text = bare(row)
        sound = '"' not in text or self._grammar.is_sound(text)
        if not sound and decoding.count_lines(text):
            return Bad(text, _OPEN_QUOTE, fatal=True)  # To skip it might drop many good rows.
        cells = self._grammar.cells(text)
        if not any(cells) or self.layout.is_comment(text, cells) or row == _DOS_END:
            return None
        ended = row.endswith(ROW_ENDS)
        if row.endswith("\0"):
            return cut_by_nuls(text)
        if cut and not ended:
            return Bad(text, "this row is cut short by a new header", cut=True)
        if not sound and not self._grammar.row.match(f" {text}\n"):
            return Bad(text, "this row ends inside a quoted cell")
        if UNDECODED in text:
            return Bad(text, decoding.undecodable(self._options.encoding))
        count = len(self.layout.names)
        if any(cell.strip() for cell in cells[count:]):
            return Bad(text, f"this row has more cells than the header's {count}")
        if len(cells) < count and row.startswith("\0"):
            return Bad(text, "this short row follows NULs, so its start may be lost", cut=True)
        if ended and self._is_a_note(cells):
            return Bad(text, "this line is a note, not a row of the table")
        if len(cells) < self.layout.width and not ended:
            cells.pop()  # The file was cut, perhaps within this cell.
        if not self._options.columns:
            return dict(zip_longest(self.layout.names, cells[:count]))
        return self._chosen(cells, text)

    def _is_a_note(self, cells: list[str]) -> bool:
        """With `columns`, the map couldn't see that `Samples,2` is no reading, so that is one."""
        short = len(cells) < len(self.layout.names)
        may_be_one = len(cells) == 1 or bool(self._options.columns)
        return short and may_be_one and self.layout.has_word_among_figures(cells[:1])

    def _chosen(self, cells: list[str], text: str) -> RowDict | Bad:
        columns = self._options.columns
        if len(self._positions) < len(columns):
            return Bad(text, f"this row is of another table: {lacks(self.layout.names, columns)}")
        record: RowDict = {}
        for name, kind in columns.items():
            at = self._positions[name]
            record[name] = cell = cells[at] if at < len(cells) else None
            if cell is None or kind is str:
                continue
            try:
                record[name] = cell_values.number(
                    cell, kind, decimal_comma=self.layout.decimal_comma
                )
            except ValueError:
                wanted = "a whole number" if kind is int else "a number"
                return Bad(text, f"{name!r} is {cell[:80]!r}, which isn't {wanted}")
        return record


def _below(where: Callable[[int], str], lines: int, line: int) -> str:
    return where(lines + line)
