"""Find the header of a file whose columns the user hasn't named.

The header is the first row that isn't a comment, if the rows below it and at the end fit it. If
not, it is the row of words that heads the figures, and all above that is a preamble. Where those
lines could be rows of a table too, or the figures have no such header, the file is refused.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from zmr.inputs.csv.cells import Kind
from zmr.inputs.csv.names import as_advice
from zmr.inputs.csv.rows import Excerpt, Refusal, Row, columns_of, repeats, sample_of
from zmr.inputs.csv.search import (
    best_header,
    heads_a_log,
    heads_figures,
    is_settled,
    too_wide,
    unnamed_cells,
)
from zmr.inputs.csv.units import data_among, gives_units, is_wordy


class Guess(NamedTuple):
    header: Row
    doubt: Refusal | None = None  # why it mustn't be taken


def guess(excerpt: Excerpt, *, delimiter_given: bool) -> Guess | None:
    """None means that there is no row."""
    first = first_row(excerpt)
    if first is None:
        return None
    if not is_settled(first, excerpt):
        header = best_header(_candidates(first, excerpt), excerpt.below)
        if header and not repeats(header, first.cells) and header is not first:
            return _below_a_preamble(header, excerpt, first=first)
        if doubt := _misfit(first, excerpt, delimiter_given=delimiter_given):
            return doubt
    if comment := _comment_that_may_be_the_header(first, excerpt):
        return _may_be_the_header(first, excerpt, first=comment)
    if _looks_like_data(first, excerpt.below(first)):
        reason = (
            f"this looks like a row of data, not a header. Give the {len(first.cells)} columns "
            "their names with names=. If it is the header, say which of its columns you want, "
            f"as in columns={as_advice(first.cells)}"
        )
        return Guess(first, Refusal(reason, at=first.start))
    return Guess(first)


def first_row(excerpt: Excerpt) -> Row | None:
    """Comments are passed over, unless the last is the header of the rows, as `# time,speed` is."""
    comments = list(takewhile(lambda row: row.is_sure_comment, excerpt.rows()))
    rows = sample_of(excerpt.rows(comments[-1].stop if comments else None))
    if not rows:
        return None
    if comments and any(row.fits(len(comments[-1].cells)) for row in rows):
        header = comments[-1]
        figures = columns_of(Kind.FIGURE, data_among(rows))
        if rows[0].fits(len(header.cells)) and not header.has_figure:
            has_header = heads_figures(rows[0], rows[1:]) and not gives_units(rows[0], figures)
            if not has_header and (figures or len(comments) == 1):
                return header
    return rows[0]


def _comment_that_may_be_the_header(first: Row, excerpt: Excerpt) -> Row | None:
    """As `# of cars,city` may, if the row under it has text where the later rows have."""
    top = next(excerpt.rows())
    if top is first or top.stop != first.start or not first.fits(len(top.cells)):
        return None
    texts = columns_of(Kind.WORD, data_among(excerpt.below(first)))
    return None if top.has_figure or texts.isdisjoint(first.words) else top


def _candidates(first: Row, excerpt: Excerpt) -> Iterator[Row]:
    """The first row, and the rows of words that are neither units nor plainly rows under it."""
    yield first
    below = excerpt.below(first)
    own_figures = None
    if heads_figures(first, below):
        own_figures = columns_of(Kind.FIGURE, data_among(below))
    for row in excerpt.rows(first.stop):
        if row.has_figure or row.is_sure_comment or len(row.cells) < 2:
            continue
        figures = columns_of(Kind.FIGURE, data_among(excerpt.below(row)))
        in_the_table = row.fits(len(first.cells)) and figures == own_figures
        if not in_the_table and not gives_units(row, figures):
            yield row


def _below_a_preamble(header: Row, excerpt: Excerpt, *, first: Row) -> Guess:
    below = excerpt.below(header)
    if not below:  # It comes again at once.
        return _may_be_the_header(header, excerpt, first=first)
    figures = columns_of(Kind.FIGURE, data_among(below))
    if is_wordy(below[0]) and not gives_units(below[0], figures):
        # Either of two rows of words may be the header. The lower is, if a blank line is between.
        lower = below[0]
        if lower.after_blank and heads_a_log(lower, below[1:]) and figures >= lower.words.keys():
            return _below_a_preamble(lower, excerpt, first=first)
        reason = (
            "either this row or one just below it is the header. "
            "Say which columns you want with columns="
        )
        return Guess(header, Refusal(reason, at=header.start))
    above = excerpt.above(header)
    only_titles = all(len(row.cells) == 1 and not row.has_figure for row in above)
    wider = len(header.cells) > max((len(row.cells) for row in above), default=0)
    stands_out = only_titles or wider or heads_a_log(header, below)
    if not stands_out or _holds_a_table(above, header, excerpt):
        return _may_be_the_header(header, excerpt, first=first)
    return Guess(header)


def _holds_a_table(preamble: list[Row], header: Row, excerpt: Excerpt) -> bool:
    """Pairs such as `Rate,10` are one if most are like that, and follow a row that names them."""
    for at, row in enumerate(preamble):
        if (row.leads_with_figure and len(row.cells) > 1) or repeats(row, header.cells):
            return True
        begins_a_block = at == 0 or row.after_blank or len(preamble[at - 1].cells) == 1
        below = excerpt.below(row, until=lambda other: other is header) if begins_a_block else []
        with_figures = [other for other in below if other.has_figure]
        if 2 * len(with_figures) > len(below) and heads_figures(row, below):
            return True
    return False


def _misfit(first: Row, excerpt: Excerpt, *, delimiter_given: bool) -> Guess | None:
    """Why the first row can't be the header, although no other heads any figures."""
    below = excerpt.below(first)
    if wide := too_wide(first, below) or _wide_to_the_end(first, excerpt):
        if wide.has_figure:
            return Guess(first, unnamed_cells(wide, first))
        return _may_be_the_header(wide, excerpt, first=first)
    # Pairs such as `Rate,10` may stand directly above the header of a log with two columns.
    pairs = list(takewhile(lambda row: not row.leads_with_figure, below))
    for row in pairs[1:]:
        if pairs[0].has_figure and heads_a_log(row, excerpt.below(row)):
            return _may_be_the_header(row, excerpt, first=first)
    all_short = len({row.width for row in below}) == 1 and below[0].width < len(first.cells)
    if all_short and len(below) > 1 and not below[0].has_figure and not delimiter_given:
        return _may_be_the_header(below[0], excerpt, first=first)
    return None


def _wide_to_the_end(first: Row, excerpt: Excerpt) -> Row | None:
    """The first of a run of wider rows that ends the excerpt, as after a long preamble."""
    rows = [row for row in excerpt.rows(first.stop) if row.end != "\0" and not row.is_sure_comment]
    if len(first.cells) > 1 and any(repeats(row, first.cells) for row in rows):
        return None  # The logger has added columns.
    run = list(takewhile(lambda row: len(row.cells) > len(first.cells), reversed(rows)))
    below = excerpt.below(first)
    if not run or (below and all(row.leads_with_figure for row in below)):
        return None
    if run[0].leads_with_figure or (len(run) > 1 and not columns_of(Kind.FIGURE, below)):
        return run[-1]
    return None


def _looks_like_data(header: Row, below: Sequence[Row]) -> bool:
    """A header may be all numbers if they count evenly, as 0, 1, 2 and 1990, 2000, 2010 do."""
    if header.kinds[0] is not Kind.FIGURE:
        return False
    figures = columns_of(Kind.FIGURE, below)
    if 0 not in figures or not figures.isdisjoint(header.words):
        return False
    if not all(cell.isdecimal() and len(cell) < 10 for cell in header.cells):
        return True
    steps = {int(right) - int(left) for left, right in pairwise(header.cells)}
    even = len(steps) == 1 and len(header.cells) > 2 and min(steps) > 0
    return not (even or steps <= {1})


def _may_be_the_header(row: Row, excerpt: Excerpt, *, first: Row) -> Guess:
    if len(first.cells) == 1:
        otherwise = "the file has only one column, set delimiter= to a character that it lacks"
    else:
        line = excerpt.line_of(first) + 1
        otherwise = f"line {line} is the header, pass names={as_advice(first.cells)}"
    reason = (
        "this may be the header, with a preamble above it. If so, say which columns you want, "
        f"as in columns={as_advice(row.cells)}, or set skip_rows={excerpt.line_of(row)}. "
        f"If {otherwise}"
    )
    return Guess(row, Refusal(reason, at=row.start))
