"""Find a header that follows a cut row directly, with neither NULs nor a line end between."""

import re

from zmr.inputs.csv.cells import Kind, kind_of
from zmr.inputs.csv.grammar import bare
from zmr.inputs.csv.layout import Layout
from zmr.inputs.csv.rows import Excerpt, Row, repeats
from zmr.inputs.csv.search import heads_figures

_DIGIT_BEFORE_A_LETTER = re.compile(r'\d(?="?[^\W\d])')


def header_within(row: Row, layout: Layout, excerpt: Excerpt) -> Row | None:
    """As in `2,11Time,Speed`. It must hold two of the old names, and fit the rows below."""
    line = excerpt.text[row.start : row.stop]
    in_line = [name for name in layout.names if name and name in line]
    is_data = row.fits(len(layout.names)) and not layout.has_word_among_figures(row.cells)
    if len(in_line) < 2 or is_data:
        return None
    grammar = excerpt.grammar
    starts = {line.find(name, 1) for name in in_line} - {-1}
    starts.update(match.end() for match in _DIGIT_BEFORE_A_LETTER.finditer(line))
    for start in sorted(starts):
        cut_row = line[:start].removesuffix('"')
        within_quotes = cut_row.count('"') % 2 == 1 and grammar.is_sound(bare(line))
        kinds = [kind_of(cell.strip()) for cell in grammar.cells(bare(cut_row))]
        if within_quotes or Kind.FIGURE not in kinds:
            continue
        header = next(excerpt.rows(row.start + len(cut_row)))
        if len(header.cells) > 1 and repeats(header, layout.names):
            below = excerpt.below(header)
            if not below or heads_figures(header, below):
                return header
    return None
