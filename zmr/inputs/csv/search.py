"""Choose a header among the rows that might be one, by the rows that stand under each."""

from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile

from zmr.inputs.csv.cells import Kind
from zmr.inputs.csv.rows import SAMPLE, Excerpt, Refusal, Row, columns_of, mostly_fit, repeats
from zmr.inputs.csv.units import MOST_UNIT_ROWS, data_among


def heads_figures(row: Row, below: Sequence[Row]) -> bool:
    """Whether it could be the header of those rows, and they are a table with figures in it."""
    data = data_among(below)
    if row.has_figure or not data or below.index(data[0]) > MOST_UNIT_ROWS:
        return False
    return mostly_fit(data, row) and not columns_of(Kind.FIGURE, data).isdisjoint(row.words)


def heads_a_log(row: Row, below: Sequence[Row]) -> bool:
    """Whether it heads rows that begin with a figure, which a line of a preamble hardly does."""
    return heads_figures(row, below) and data_among(below)[0].leads_with_figure


def best_header(candidates: Iterable[Row], below: Callable[[Row], list[Row]]) -> Row | None:
    """The first that heads a log or a full sample, or else the last that heads any figures.

    If an earlier one has the same names, it is that one, and the later is its repetition.
    """
    seen = []
    heads = []
    for row in candidates:
        seen.append(row)
        sample = below(row)
        if heads_figures(row, sample):
            heads.append(row)
            full = len(sample) == SAMPLE and all(each.fits(len(row.cells)) for each in sample)
            if full or heads_a_log(row, sample):
                break
    if not heads:
        return None
    first = heads[-1]
    for row in reversed(seen[: seen.index(first)]):
        if repeats(row, first.cells) and (row in heads or row.cells[0] == first.cells[0]):
            first = row
    return first


def is_settled(header: Row, excerpt: Excerpt) -> bool:
    """Whether a table so plainly runs from under it that no other row need be looked at."""
    below = excerpt.below(header)
    count = len(header.cells)
    if not below or not all(row.fits(count) for row in below):
        return False
    data = data_among(below)
    if len(data) == SAMPLE and all(row.leads_with_figure for row in data):
        return True
    rows = data or below
    last = [row for row in excerpt.last_rows() if row.start >= rows[0].start]
    same_lead = len({row.leads_with_figure for row in [*rows, *last]}) == 1
    same_figures = bool(data) == bool(columns_of(Kind.FIGURE, last))
    return same_lead and same_figures and all(row.fits(count) for row in last)


def too_wide(header: Row, below: Sequence[Row]) -> Row | None:
    """The first of the widest rows, if most have more cells than the header."""
    names = set(header.words.values())
    # A new header may follow a cut row in the same line.
    rows = list(takewhile(lambda row: len(names.intersection(row.cells)) < 2, below))
    if rows and rows[0].has_figure:
        rows = data_among(rows)
    wider = [row for row in rows if len(row.cells) > len(header.cells)]
    if 2 * len(wider) > len(rows) and (len(wider) > 1 or len(header.cells) == 1):
        return max(wider, key=lambda row: len(row.cells))
    return None


def unnamed_cells(wide: Row, header: Row) -> Refusal:
    reason = (
        f"the rows from here on have {len(wide.cells)} cells, and no header above them has as "
        "many names. Give every column its name with names="
    )
    if len(header.cells) == 1:
        reason += ". If the file has only one column, set delimiter= to a character that it lacks"
    return Refusal(reason, at=wide.start)
