"""Find the header that holds the columns that the user has named."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import takewhile

from zmr.inputs.csv.cells import Kind
from zmr.inputs.csv.names import lacks, unique
from zmr.inputs.csv.rows import SAMPLE, Excerpt, Refusal, Row, columns_of, mostly_fit, repeats
from zmr.inputs.csv.search import (
    best_header,
    heads_a_log,
    heads_figures,
    is_settled,
    too_wide,
    unnamed_cells,
)
from zmr.inputs.csv.units import data_among, gives_units


def header_holding(columns: Mapping[str, type], excerpt: Excerpt) -> Row | None:
    """A preamble may hold a name too, as in `Time,10:30` or `Channel,Speed`."""

    def is_another_header(row: Row) -> bool:
        if row.has_figure or lacks(unique(row.cells), columns):
            return False
        return not gives_units(row, columns_of(Kind.FIGURE, data_among(excerpt.below(row))))

    first = next(_rows_holding(columns, excerpt), None)
    if first is None:
        return None
    below = partial(excerpt.below, until=is_another_header)
    is_alone_at_the_top = first is excerpt.opening and below(first) == excerpt.below(first)
    if is_alone_at_the_top and is_settled(first, excerpt):
        return first
    if header := best_header(_rows_holding(columns, excerpt), below):
        return header

    def rank(row: Row) -> tuple[bool, ...]:
        """The table has no figures, or no rows, or its header has figures."""
        sample = excerpt.below(row)
        return not row.is_sure_comment, not row.has_figure, not sample or mostly_fit(sample, row)

    return max(_rows_holding(columns, excerpt), key=rank)


def _rows_holding(columns: Mapping[str, type], excerpt: Excerpt) -> Iterator[Row]:
    longest = max(columns, key=len).strip()
    spelling = re.sub(r'(?s)\.\d+$|".*', "", longest)  # The file has "speed" for "speed.1".
    last = excerpt.text.rfind(spelling)
    for row in takewhile(lambda row: row.start <= last, excerpt.rows()):
        spelled = excerpt.text.find(spelling, row.start, row.stop) >= 0
        if spelled and row.end != "\0" and not lacks(unique(row.cells), columns):
            yield row


def check(header: Row, columns: Mapping[str, type], excerpt: Excerpt) -> None:
    """Refuse a header that would leave rows of the log out, or put values under wrong names."""
    above = excerpt.above(header)
    for row in above:
        if _is_earlier_header(row, header, columns, excerpt):
            reason = lacks(unique(row.cells), columns) or (
                f"both this and line {excerpt.line_of(header) + 1} may be the header. "
                "Name more of its columns in columns="
            )
            raise Refusal(reason, at=row.start)
    if rows := _rows_that_lost_their_header(above, header):
        reason = (
            f"the rows from here to the header in line {excerpt.line_of(header) + 1} look like its "
            "table's. If they are, give every column its name with names=. "
            f"If they are a preamble, set skip_rows={excerpt.line_of(header)}"
        )
        raise Refusal(reason, at=rows[0].start)
    if wide := too_wide(header, excerpt.below(header)):
        raise unnamed_cells(wide, header)


def _rows_that_lost_their_header(above: list[Row], header: Row) -> list[Row]:
    """As when a log is rotated in mid-trip. A few lines of figures may also end a preamble."""
    count = len(header.cells)
    whole = [row for row in above if row.end != "\0"]
    if len(whole) >= SAMPLE and all(row.width > 1 and not row.words for row in whole):
        return whole
    run = list(takewhile(lambda row: row.fits(count) and row.leads_with_figure, reversed(whole)))
    is_all = bool(run) and not any(row.words for row in whole[: -len(run)])
    return run[::-1] if is_all or len(run) >= SAMPLE else []


def _is_earlier_header(
    row: Row, header: Row, columns: Mapping[str, type], excerpt: Excerpt
) -> bool:
    """Whether the logger began with this one, and changed its columns later."""
    if row.has_figure or set(row.words.values()).isdisjoint(header.cells):
        return False
    below = excerpt.below(row, until=lambda other: other is header)
    if repeats(row, header.cells):
        return heads_figures(row, below) or (len(below) > 1 and mostly_fit(below, row))
    same_first = row.cells[0] == header.cells[0]
    if heads_a_log(row, below):
        return same_first
    if row is not excerpt.opening or header.after_blank:
        return False
    between = excerpt.above(header)[1:]
    unbroken = all(each.fits(len(row.cells)) and each.has_figure for each in between)
    return unbroken and bool(between) and (same_first or not lacks(unique(row.cells), columns))
