"""Find the headings that a logger writes in the middle of a file, when it starts again."""

import re
from itertools import takewhile
from typing import NamedTuple

from zmr.inputs.csv import delimiters
from zmr.inputs.csv.cells import kinds_of
from zmr.inputs.csv.glued import header_within
from zmr.inputs.csv.grammar import Grammar
from zmr.inputs.csv.layout import Layout, is_given_names, read_heading
from zmr.inputs.csv.names import as_advice, lacks, unique
from zmr.inputs.csv.options import Options
from zmr.inputs.csv.rows import SAMPLE, Excerpt, Refusal, Row, repeats, shared_names
from zmr.inputs.csv.search import heads_a_log, heads_figures
from zmr.inputs.csv.suspects import IDENTIFIER, MARGIN, Suspects, suspects_for
from zmr.inputs.csv.top import Table
from zmr.inputs.csv.units import has_different_plain_words
from zmr.protocol import limits

_OF_NUMBERS = {"", "."}  # labels that any row may have
_BLANK_LINE = re.compile(r"(?:\n\r?\n|\r\r)\Z")


class Heading(NamedTuple):
    start: int
    stop: int
    layout: Layout  # of the rows after it
    cuts_a_row: bool = False  # It begins within a line, since the one before was never ended.


class Changes:
    """Follows one file from the start of its first table."""

    def __init__(self, table: Table, options: Options) -> None:
        self.layout = table.layout
        self._options = options
        self._grammar = Grammar(table.layout.delimiter)
        self._line_end = table.line_end
        self._preamble = table.preamble
        self._labels = {row.label for row in table.preamble}
        self._opening = table.preamble[0] if table.preamble else None
        self._suspects = self._suspects_of_layout()

    def may_have_heading(self, text: str, start: int, stop: int) -> bool:
        return next(self._suspects.within(text, start, stop), None) is not None

    def has_no_heading(self, data: bytes) -> bool:
        """For bytes that are being skimmed."""
        return self._suspects.are_none_in(data)

    def next_heading(self, text: str, start: int, stop: int) -> Heading | None:
        """The first among some whole rows. The text must begin `MARGIN` before them, and
        reach `MAX_HEADING` beyond them or to the end of the file.
        """
        at = start
        no_header_before = start
        for suspect in self._suspects.within(text, start, stop):
            if suspect < at:
                continue
            at = self._grammar.end_of_rows(text, at, suspect + 1)
            if text.find(self._line_end, at, suspect) >= 0:  # It is in a cell of several lines.
                whole_row = self._grammar.row.match(text, at)
                at = whole_row.end() if whole_row else stop
                continue
            excerpt = self._excerpt(text, at)
            if (row := next(excerpt.rows(), None)) is None:
                continue
            heading = self._within_a_row(row, excerpt)
            if not heading and row.start >= no_header_before:
                heading, no_header_before = self._after_a_preamble(excerpt)
            if not heading:
                self._refuse_a_disguised_header(row)
                heading = self._preamble_alone(row, excerpt) or self._other_table(row, excerpt)
            if heading:
                if heading.layout != self.layout:
                    self.layout = heading.layout
                    self._suspects = self._suspects_of_layout()
                return heading
            at = row.stop
        return None

    def _suspects_of_layout(self) -> Suspects:
        return suspects_for(self.layout, opening=self._opening, line_end=self._line_end)

    def _excerpt(self, text: str, start: int) -> Excerpt:
        excerpt = Excerpt(
            text, self._grammar, start=start, stop=min(len(text), start + limits.MAX_HEADING)
        )
        excerpt.opening = self._opening
        return excerpt

    def _under(self, header: Row, excerpt: Excerpt) -> Heading:
        if not header.end:  # The file ends within it, so no row follows.
            return Heading(excerpt.start, header.stop, self.layout)
        layout, stop = read_heading(header, excerpt, self._options)
        if lacking := lacks(layout.names, self._options.columns):
            raise Refusal(f"the header changes here, and {lacking}", at=header.start)
        return Heading(excerpt.start, stop, layout)

    # The ways in which a heading may begin

    def _within_a_row(self, row: Row, excerpt: Excerpt) -> Heading | None:
        if header := header_within(row, self.layout, excerpt):
            return self._under(header, excerpt)._replace(start=header.start, cuts_a_row=True)
        return None

    def _after_a_preamble(self, excerpt: Excerpt) -> tuple[Heading | None, int]:
        """The heading that the excerpt begins with, if any, and how far it was looked for."""
        allowance = max(len(self._preamble), SAMPLE)  # of lines that could be rows too
        for row in excerpt.rows():
            if self._is_header(row, excerpt):
                return self._under(row, excerpt), row.stop
            if self._is_comment(row) or self._is_no_data(row):
                continue
            if not allowance or not self._may_be_preamble(row):
                return None, row.start
            allowance -= 1
        return None, excerpt.stop

    def _preamble_alone(self, first: Row, excerpt: Excerpt) -> Heading | None:
        """The file has no header, or was cut before the logger got to it."""
        if not (self._opening and first.is_like(self._opening) and self._is_no_data(first)):
            return None

        def belongs(row: Row) -> bool:
            return self._is_comment(row) or (row.label in self._labels and self._is_no_data(row))

        rows = takewhile(belongs, excerpt.rows())
        return Heading(excerpt.start, list(rows)[-1].stop, self.layout)

    def _other_table(self, row: Row, excerpt: Excerpt) -> Heading | None:
        """A row of words that shares at most one with the header may yet be a new header."""
        layout = self.layout
        columns = self._options.columns
        words = row.words
        if self._options.names or self._is_comment(row) or not has_different_plain_words(row):
            return None
        below = excerpt.below(row)
        if not layout.has_word_among_figures(row.cells) or not heads_figures(row, below):
            return None
        shares_a_name = bool(shared_names(row, layout.names))
        fits = row.fits(len(layout.names))
        above = excerpt.text[max(0, row.start - MARGIN) : row.start]
        parted = _BLANK_LINE.search(above) and not below[0].after_blank
        is_plainly_one = parted or not fits or not lacks(unique(row.cells), columns)
        if columns and not shares_a_name and is_plainly_one:
            # If it lacks the columns, as a summary at the end does, its rows are bad records.
            new_layout, stop = read_heading(row, excerpt, self._options)
            return Heading(excerpt.start, stop, new_layout)
        of_a_log = layout.leads_with_figure and len(layout.figures) > 1
        in_all_figures = of_a_log and layout.figures <= words.keys()
        begins_a_log = not layout.leads_with_figure and heads_a_log(row, below)
        if shares_a_name or in_all_figures or begins_a_log or not fits:
            raise self._may_be_a_header(row)
        return None

    def _refuse_a_disguised_header(self, row: Row) -> None:
        """Refuse a row that would put the values below it under wrong names if it is a header."""
        names = list(self.layout.names)
        if self._options.names:
            own_header = self._preamble[-1].cells if self._preamble else []
            if repeats(row, own_header) and row.cells != own_header:
                reason = "the file's own header changes here, so no names fit it"
                raise Refusal(reason, at=row.start)
            return
        if delimiters.has_names_parted_otherwise(row, names):
            raise Refusal(delimiters.CHANGES, at=row.start)
        uncommented = [row.cells[0].lstrip("#/ "), *row.cells[1:]]
        is_reordered = row.marked and sorted(uncommented) == sorted(names) and uncommented != names
        same_first_word = 0 in row.words and row.cells[0] == names[0]
        has_other_years = same_first_word and row.has_figure and row.kinds == kinds_of(names)
        if is_reordered or has_other_years:
            reason = (
                "this may be a new header, in a form that zmr can't follow. "
                f"If it isn't one, pass names={as_advice(names)}"
            )
            raise Refusal(reason, at=row.start)

    # What one row is

    def _is_comment(self, row: Row) -> bool:
        cells = row.cells + [""] * (row.width - len(row.cells))
        return row.marked and self.layout.is_comment(row.cells[0], cells)

    def _is_no_data(self, row: Row) -> bool:
        """Whether it can only be a line of a preamble, if a header follows."""
        layout = self.layout
        if row.leads_with_figure or not row.words:
            return row.width == 1 and row.label in self._labels - _OF_NUMBERS
        fits = row.fits(len(layout.names))
        if row.label in self._labels:
            return not fits or layout.has_word_among_figures(row.cells)
        return not fits and (len(row.cells) == 1 or layout.leads_with_figure)

    def _may_be_preamble(self, row: Row) -> bool:
        """For a line that could be a row too, such as `Laps,20`."""
        if row.leads_with_figure:
            return row.label in self._labels - _OF_NUMBERS and not row.fits(len(self.layout.names))
        begins_with_words = 0 in row.words and not re.fullmatch(IDENTIFIER, row.cells[0])
        return row.label in self._labels or (begins_with_words and 0 in self.layout.figures)

    def _is_header(self, row: Row, excerpt: Excerpt) -> bool:
        layout = self.layout
        options = self._options
        shared = shared_names(row, layout.names)
        same_first = row.cells[0] == layout.names[0]
        if not shared or row.end == "\0" or (self._is_comment(row) and not same_first):
            return False
        among_figures = layout.has_word_among_figures(row.cells)
        if unique(row.cells) == layout.names or is_given_names(row, options):
            return len(row.cells) > 1 or among_figures or bool(options.columns)
        if options.names:
            return among_figures and sorted(row.cells) == sorted(layout.names)
        if any(row.cells == line.cells for line in self._preamble):
            return False
        if len(shared) == 1:
            in_the_time_column = same_first and layout.leads_with_figure
            return in_the_time_column and (not row.end or heads_a_log(row, excerpt.below(row)))
        if among_figures or heads_figures(row, excerpt.below(row)):
            return True
        # In a table of words, a row of data may hold some of the header's.
        if 2 * len(shared) <= min(len(row.cells), len(layout.names)):
            return False
        if options.columns:
            return True
        raise self._may_be_a_header(row)

    def _may_be_a_header(self, row: Row) -> Refusal:
        reason = (
            "this may be a new header. If it is, name the columns that you want from here on, "
            f"as in columns={as_advice(row.cells)}. "
            f"If it is a row, pass names={as_advice(self.layout.names)}"
        )
        return Refusal(reason, at=row.start)
