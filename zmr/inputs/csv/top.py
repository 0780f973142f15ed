"""Find where a file's first table begins, by whatever the user has said about it."""

import re
from typing import NamedTuple

from zmr.inputs import decoding
from zmr.inputs.csv import delimiters, headless, wanted
from zmr.inputs.csv.cells import Kind
from zmr.inputs.csv.grammar import Grammar
from zmr.inputs.csv.guess import Guess, guess
from zmr.inputs.csv.layout import Layout, layout_of, read_heading
from zmr.inputs.csv.names import lacks, unique
from zmr.inputs.csv.options import Options
from zmr.inputs.csv.rows import Excerpt, Refusal, Row, sample_of
from zmr.inputs.decoding import BOM, UNDECODED

_EXCELS_LINE = re.compile(r'"?sep=(.)"?\1*[ \t]*(?:\r\n|[\r\n]|\Z)', re.IGNORECASE)
_LINE = re.compile(r"[^\r\n]*+(?:\r\n|[\r\n]|\Z)")


class Table(NamedTuple):
    layout: Layout
    start: int  # of its rows
    preamble: list[Row]
    line_end: str  # the last character of one


class Top:
    """The first `MAX_HEADING` characters of a file, or all of them."""

    def __init__(self, text: str, options: Options) -> None:
        self._text = text
        self._options = options
        self._delimiter = options.delimiter
        self._start = len(BOM) if text.startswith(BOM) else 0
        self._line_end = "\n" if "\n" in text else "\r"
        self._skip_lines()
        present = (mark for mark in delimiters.DELIMITERS if mark == "," or mark in text)
        self._excerpts = list(map(self._excerpt, self._delimiter or present))

    def table(self) -> Table | None:
        """None means that there are no rows."""
        if self._options.names:
            return self._by_names()
        return self._by_columns() if self._options.columns else self._by_guessing()

    def has_figures(self) -> bool:
        """Whether a table of them has begun, whatever its columns are."""
        for excerpt in self._excerpts:
            last = excerpt.last_rows(2)
            alike = len(last) > 1 and all(row.kinds == last[0].kinds for row in last)
            if alike and Kind.FIGURE in last[0].kinds:
                return True
            if any(row.leads_with_figure and row.width > 1 for row in excerpt.rows()):
                return True
        return False

    def has_cut_row(self) -> bool:
        return any(row.end == "\0" and not row.is_sure_comment for row in self._excerpts[0].rows())

    def _skip_lines(self) -> None:
        """Pass over `skip_rows` lines, and Excel's `sep=` line at the top or just below them."""
        skip_rows = self._options.skip_rows
        for skipped in range(min(skip_rows, len(self._text)) + 1):
            excel = _EXCELS_LINE.match(self._text, self._start)
            if excel and skipped in (0, skip_rows):
                self._delimiter = self._delimiter or excel[1]
                self._start = excel.end()
            elif skipped < skip_rows and (line := _LINE.match(self._text, self._start)):
                self._start = line.end()

    def _excerpt(self, delimiter: str) -> Excerpt:
        excerpt = Excerpt(self._text, Grammar(delimiter), start=self._start, stop=len(self._text))
        excerpt.opening = next((row for row in excerpt.rows() if not row.is_sure_comment), None)
        return excerpt

    def _under(self, header: Row, excerpt: Excerpt) -> Table:
        preamble = excerpt.above(header)
        if any(delimiters.has_names_parted_otherwise(row, header.cells) for row in preamble):
            raise Refusal(delimiters.CHANGES, at=header.start)
        layout, start = read_heading(header, excerpt, self._options)
        return Table(layout, start, preamble=preamble, line_end=self._line_end)

    def _guess(self) -> tuple[Guess | None, Excerpt]:
        excerpt = delimiters.choose(self._excerpts)
        return guess(excerpt, delimiter_given=bool(self._delimiter)), excerpt

    def _by_guessing(self) -> Table | None:
        found, excerpt = self._guess()
        if found is None:
            return None
        if any(UNDECODED in name for name in found.header.cells):
            raise Refusal(decoding.undecodable(self._options.encoding), at=found.header.start)
        if found.doubt:
            raise found.doubt
        return self._under(found.header, excerpt)

    def _by_columns(self) -> Table | None:
        columns = self._options.columns
        alone = None  # a line that holds the only column, and no delimiter
        for excerpt in sorted(self._excerpts, key=self._parts_names, reverse=True):
            header = wanted.header_holding(columns, excerpt)
            if header and header.width > 1:
                wanted.check(header, columns, excerpt)
                return self._under(header, excerpt)
            if header and excerpt is self._excerpts[0]:
                alone = header
        if alone:
            wanted.check(alone, columns, self._excerpts[0])
            return self._under(alone, self._excerpts[0])
        self._refuse_for_lack()
        return None

    def _parts_names(self, excerpt: Excerpt) -> int:
        """How often its delimiter follows a wanted name, to try the likeliest first."""
        if len(self._excerpts) == 1:
            return 0
        mark = excerpt.grammar.delimiter
        name = next(iter(self._options.columns))
        spellings = (f"{name}{mark}", f'{name}"{mark}', f"{mark}{name}", f'{mark}"{name}')
        return sum(spelling in self._text for spelling in spellings)

    def _refuse_for_lack(self) -> None:
        """Only a file with no rows at all is let off."""
        found, _ = self._guess()
        if found is None:
            return
        names = unique(found.header.cells)
        reason = lacks(names, self._options.columns)
        if found.doubt:
            reason += ". If the file has no header, give its columns their names with names="
        if any(UNDECODED in name for name in names):
            reason += f"; {decoding.undecodable(self._options.encoding)}"
        raise Refusal(reason, at=found.header.start)

    def _by_names(self) -> Table | None:
        names = self._options.names
        excerpts = self._excerpts if len(names) > 1 else self._excerpts[:1]
        for excerpt in excerpts:
            if header := headless.header_after_all(excerpt, self._options):
                return self._under(header, excerpt)
        fitting = [w for w in excerpts if any(row.fits(len(names)) for row in w.last_rows())]
        excerpt = delimiters.choose(fitting or excerpts)
        first = headless.first_row_of_data(excerpt, self._options)
        if first is None:
            return None
        sample = excerpt.below(first, until=lambda row: row.cells == list(names))
        layout = layout_of(names, sample_of([first, *sample]), delimiter=excerpt.grammar.delimiter)
        return Table(layout, first.start, preamble=excerpt.above(first), line_end=self._line_end)
