"""What a header and the rows below it say about a section."""

import re
from collections.abc import Sequence

from msgspec import Struct

from zmr.inputs.csv.cells import Kind, kind_of
from zmr.inputs.csv.names import unique
from zmr.inputs.csv.options import Options
from zmr.inputs.csv.rows import COMMENT_MARKS, SURE_COMMENT_MARKS, Excerpt, Row, columns_of
from zmr.inputs.csv.units import data_among, numbers_the_columns, unit_rows

# It may stand among figures: an order's number, or a cell that was too narrow in a spreadsheet.
_TAG = re.compile(r"#\w*\d\w*|#{3,}")


class Layout(Struct, frozen=True, kw_only=True, array_like=True):
    delimiter: str
    names: tuple[str, ...]
    figures: frozenset[int]  # the columns that hold numbers, dates or times
    leads_with_figure: bool
    width: int  # of a full row, which may end in a delimiter that the header lacks
    comment_marks: tuple[str, ...]

    @property
    def decimal_comma(self) -> bool:
        return self.delimiter == ";"

    def is_comment(self, line: str, cells: Sequence[str]) -> bool:
        """A marked line is one unless it would pass for a row, as `#12,van` or `#ff0000` may."""
        if not line.startswith(self.comment_marks):
            return False
        return line.startswith("// ") or not self._passes_for_row(cells)

    def has_word_among_figures(self, cells: Sequence[str]) -> bool:
        among_figures = (cells[at] for at in self.figures if at < len(cells))
        return any(kind_of(cell.strip()) is Kind.WORD for cell in among_figures)

    def _passes_for_row(self, cells: Sequence[str]) -> bool:
        count = len(self.names)
        if len(cells) >= count and _TAG.fullmatch(cells[0].strip()):
            cells = ["", *cells[1:]]
        if any(cell.strip() for cell in cells[count:]) or self.has_word_among_figures(cells):
            return False
        if len(cells) >= count:
            return True
        return len(cells) > 1 and not cells[0].startswith(SURE_COMMENT_MARKS)


def layout_of(names: Sequence[str], sample: Sequence[Row], *, delimiter: str) -> Layout:
    count = len(names)
    data = data_among(sample)
    if 2 * len(data) <= len(sample) and not any(row.has_figure for row in sample[:1]):
        data = list(sample)  # A few figures among words don't make a column of figures.
    data = [*data[:1], *data]  # The first row settles a tie.
    figures = frozenset(at for at in columns_of(Kind.FIGURE, data) if at < count)
    texts = columns_of(Kind.WORD, data)
    ended = [row for row in data[1:] or sample if row.end]
    ends_in_delimiter = len(ended) > 1 and all(row.width == count + 1 for row in ended)
    has_tags = 0 not in figures and any(row.marked and row.fits(count) for row in sample)
    return Layout(
        delimiter=delimiter,
        names=tuple(names),
        figures=figures,
        leads_with_figure=min(figures, default=count) < min(texts, default=count),
        width=count + 1 if ends_in_delimiter else count,
        comment_marks=SURE_COMMENT_MARKS if has_tags else COMMENT_MARKS,
    )


def read_heading(header: Row, excerpt: Excerpt, options: Options) -> tuple[Layout, int]:
    """The layout of the rows under a header, and the position at which they begin."""
    names = options.names if is_given_names(header, options) else unique(header.cells)
    sample = excerpt.below(header)
    last = header
    if units := unit_rows(names, sample, options):
        last = units[-1]
        sample = excerpt.below(header, after=last)
        if numbers_the_columns(sample):
            last = sample.pop(0)
    return layout_of(names, sample, delimiter=excerpt.grammar.delimiter), last.stop


def is_given_names(row: Row, options: Options) -> bool:
    """Whether a file that was said to have no header has those very names for one."""
    return bool(options.names) and unique(row.cells) == tuple(map(str.strip, options.names))
