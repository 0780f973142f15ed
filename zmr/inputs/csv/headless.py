"""Find where the rows begin in a file whose columns the user has given their names."""

from zmr.inputs.csv.cells import Kind
from zmr.inputs.csv.layout import is_given_names
from zmr.inputs.csv.options import Options
from zmr.inputs.csv.rows import SAMPLE, Excerpt, Refusal, Row, columns_of


def header_after_all(excerpt: Excerpt, options: Options) -> Row | None:
    """A row of those names, above any data. If it has them in another order, that order holds."""
    names = sorted(map(str.strip, options.names))
    if options.names[0].strip() not in excerpt.text:
        return None
    run = 0  # of rows that look like data
    for row in excerpt.rows():
        if is_given_names(row, options) or sorted(row.cells) == names:
            return None if run and not row.after_blank and run == len(excerpt.above(row)) else row
        looks_like_data = row.fits(len(names)) and not row.is_sure_comment
        run = run + 1 if looks_like_data else 0
        if run == SAMPLE * 4 or (looks_like_data and row.leads_with_figure):
            break
    return None


def first_row_of_data(excerpt: Excerpt, options: Options) -> Row | None:
    """What is above it is a preamble. None means that there is no row."""
    count = len(options.names)
    rows = _up_to_a_steady_run(excerpt, count)
    if not rows:
        return None
    full = [row for row in rows if row.fits(count)]
    last = [row for row in rows if row.end not in ("", "\0")][-2:] or rows
    if not full or all(len(row.cells) > count for row in last):
        reason = f"this row has {len(last[0].cells)} cells, but names= gives {count} names"
        raise Refusal(reason, at=last[0].start)

    # The rows at the end show what the table's rows look like.
    model = [row for row in full if row.leads_with_figure == full[-1].leads_with_figure][-SAMPLE:]
    figures = columns_of(Kind.FIGURE, model)
    if options.skip_rows or not figures:
        return next(row for row in excerpt.rows() if row.fits(count) or not row.is_sure_comment)
    clean = (at for at, row in enumerate(rows) if row.fits(count) and figures.isdisjoint(row.words))
    first = next(clean, 0)
    if all(row.fits(count) and not figures >= row.words.keys() for row in rows[:first]):
        first = first if rows[first].after_blank else 0  # They have text where the table has.
    while first > 0 and _may_be_data(rows[first - 1], count, figures, at_top=first == 1):
        first -= 1
    return rows[first]


def _up_to_a_steady_run(excerpt: Excerpt, count: int) -> list[Row]:
    """The excerpt's rows but for comments, until it is plain that a log has begun."""
    rows = []
    run = 0
    for row in excerpt.rows():
        if row.is_sure_comment:
            continue
        rows.append(row)
        run = run + 1 if row.fits(count) and row.leads_with_figure else 0
        if run == SAMPLE:
            break
    return rows


def _may_be_data(row: Row, count: int, figures: set[int], *, at_top: bool) -> bool:
    """A short or a bad row must be read as one, and not be lost with the preamble."""
    if not row.words:
        return row.width > 1 or count == 1 or (at_top and row.end == "\0")
    has_figure = any(row.kinds[at] is Kind.FIGURE for at in figures if at < len(row.kinds))
    if 0 not in figures:
        return has_figure or row.fits(count)
    if row.leads_with_figure:
        return True
    return at_top and row.fits(count) and has_figure
