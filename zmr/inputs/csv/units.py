"""Tell the rows of units under a header from the rows of data."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import dropwhile, takewhile

from zmr.inputs.csv.cells import Kind
from zmr.inputs.csv.names import as_advice, positions
from zmr.inputs.csv.options import Options
from zmr.inputs.csv.rows import Refusal, Row, columns_of

MOST_UNIT_ROWS = 4  # Some loggers add rows for each column's source or range.

# Most capitals are left out, since N is a gear too, and A, C and F are grades.
_NAMES = """
    s ms us µs sec secs seconds min h hr hrs m mm cm km mi miles ft in g kg mg lb lbs l ml gal
    mph kph kmh kts knots rpm hz khz deg degc degf degrees rad bar mbar pa hpa kpa mpa psi
    v mv volt volts ma amp amps ah w kw kwh wh hp nm ohm ppm db lambda afr mpg pct percent
"""
_NAMED = "|".join(_NAMES.split())
_RATIO = rf"[\wµ]{{0,5}}/(?:{_NAMED}|[^\W\d]{{1,4}})\^?\d?"
_WITH_A_SIGN = r"[^\s\d]{0,4}[%°²][^\s\d]{0,4}"
_UNIT = re.compile(rf"[(\[]?(?:{_NAMED}|{_RATIO}|{_WITH_A_SIGN}|hh:mm.*|yyyy.*)[)\]]?", re.I)


_DIGIT = re.compile(r"\d")


@lru_cache(maxsize=1024)
def _is_unit(word: str) -> bool:
    return _UNIT.fullmatch(word) is not None


def gives_units(row: Row, figures: set[int]) -> bool:
    """Whether most of what it has over the columns of figures are units that zmr knows.

    Where those columns aren't known, it takes most of its cells, and at least two.
    """
    if row.width <= max(figures, default=0) and len(row.cells) == 1:
        return False
    filled = [at for at, kind in enumerate(row.kinds) if kind is not Kind.BLANK]
    judged = [at for at in filled if at in figures] if figures else filled
    units = sum(row.kinds[at] is Kind.WORD and _is_unit(row.cells[at]) for at in judged)
    return 2 * units > len(judged) and (bool(figures) or units > 1)


def is_wordy(row: Row) -> bool:
    """A unit may be "1", so a row of units may have a figure."""
    return not row.has_figure or (not row.leads_with_figure and gives_units(row, set()))


def data_among(below: Sequence[Row]) -> list[Row]:
    """The rows of a sample from the first with a figure, and short of any new preamble."""
    data = list(dropwhile(is_wordy, below))
    if data and data[0].leads_with_figure:
        width = data[0].width
        return list(takewhile(lambda row: row.leads_with_figure or row.width == width, data))
    return data


def unit_rows(names: Sequence[str], below: list[Row], options: Options) -> list[Row]:
    """Those at the top of a sample that are part of the heading."""
    wordy = list(takewhile(is_wordy, below[:MOST_UNIT_ROWS]))
    if not wordy:
        return []
    data = data_among(below)
    typed = [name for name, kind in options.columns.items() if kind is not str]
    figures = columns_of(Kind.FIGURE, data).union(positions(names, typed).values())
    texts = columns_of(Kind.WORD, data or below[1:]) - figures
    if texts and not figures:
        return []

    def describes_figures(row: Row) -> bool:
        """Unlike the words of a row of data, these are over the figures, and don't come again."""
        words = row.words
        again = any(words.items() & other.words.items() for other in below if other is not row)
        over_figures = texts.isdisjoint(words) and not figures.isdisjoint(words)
        over_a_whole_log = 0 in figures and len(figures) > 1 and figures <= words.keys()
        return len(words) > 1 and (over_figures or over_a_whole_log) and not again

    known = next((at for at, row in enumerate(wordy) if gives_units(row, figures)), None)
    if known is None:
        varied = takewhile(has_different_plain_words, wordy if data else [])
        units = list(takewhile(describes_figures, varied))
    else:
        units = [*wordy[: known + 1], *takewhile(describes_figures, wordy[known + 1 :])]
    if known == 0 or (options.columns and not options.names):
        return units
    doubtful = units or [row for row in wordy if _may_be_a_header(row, figures, data)]
    if options.names or not doubtful:
        return []
    raise Refusal(
        "this row has words where the rows below it have numbers. If it gives units, or is the "
        "real header, say which columns you want with columns=. "
        f"If it is data, pass names={as_advice(names)}",
        at=doubtful[0].start,
    )


def has_different_plain_words(row: Row) -> bool:
    """Unlike `ERR,ERR` and `<0.1,5%`, which are rows of data."""
    words = set(row.words.values())
    return len(words) > 1 and not all(_DIGIT.search(word) for word in words)


def _may_be_a_header(row: Row, figures: set[int], data: list[Row]) -> bool:
    """Whether it has a word in a log's first column, or else a blank line sets it apart."""
    if not has_different_plain_words(row) or figures.isdisjoint(row.words) or not data:
        return False
    return (0 in figures and 0 in row.words) or (row.after_blank and not data[0].after_blank)


def numbers_the_columns(rows: Sequence[Row]) -> bool:
    """Whether the first row under the units counts 1, 2, 3, above a blank line."""
    if len(rows) < 2 or rows[0].after_blank or not rows[1].after_blank:
        return False
    counted = [cell for cell in rows[0].cells if cell]
    counts = ([str(first + at) for at in range(len(counted))] for first in (0, 1))
    return len(counted) > 1 and counted in counts
