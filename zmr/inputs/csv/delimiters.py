"""Find a file's delimiter, where its columns' names can't tell."""

import re
from collections.abc import Sequence

from zmr.inputs.csv.cells import Kind
from zmr.inputs.csv.guess import first_row
from zmr.inputs.csv.rows import Excerpt, Refusal, Row
from zmr.inputs.csv.search import is_settled

DELIMITERS = ",;\t|"
CHANGES = "the header comes again here, with another delimiter"


def choose(excerpts: list[Excerpt]) -> Excerpt:
    """Among views of one text under each delimiter that it has, of which the first has commas.

    It is the one under which the first row heads a table. If there is none, as with a preamble,
    it is the one that parts the most figures from the last rows, or else the most rows.
    """
    if len(excerpts) == 1:
        return excerpts[0]
    plain = [excerpt for excerpt in excerpts if _begins_with_a_table(excerpt)]
    if len(plain) > 1:
        marks = " or by ".join(repr(excerpt.grammar.delimiter) for excerpt in plain)
        raise Refusal(f"the columns may be parted by {marks}; set delimiter=", at=plain[0].start)
    return plain[0] if plain else max(excerpts, key=_rank)


def has_names_parted_otherwise(row: Row, names: Sequence[str]) -> bool:
    """Whether it is that header again, with another delimiter."""
    if row.width > 1:
        return False
    pieces = [piece.strip(' "') for piece in re.split(f"[{DELIMITERS}]", row.cells[0])]
    return pieces[0] in names and len(set(pieces).intersection(names)) > 1


def _begins_with_a_table(excerpt: Excerpt) -> bool:
    first = first_row(excerpt)
    if first is None or first.width == 1 or any(cell.count('"') % 2 for cell in first.cells[:-1]):
        return False
    return not first.has_figure and is_settled(first, excerpt)


def _rank(excerpt: Excerpt) -> tuple[int, int, int]:
    first = first_row(excerpt)
    parted = [row for row in excerpt.last_rows() if row.width > 1]
    figures = (
        cell
        for row in parted
        for cell, kind in zip(row.cells, row.kinds, strict=True)
        if kind is Kind.FIGURE
    )
    parts_first = first is not None and first.width > 1
    # One cell with a semicolon in it doesn't make two columns of a file with one.
    rows = len(parted) + 2 * parts_first if len(parted) > 1 or parts_first else 0
    return sum(map(len, figures)), rows, first.width if first else 0
