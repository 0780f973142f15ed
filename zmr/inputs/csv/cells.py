"""What one cell holds: its value in a typed column, and its kind when a header is looked for."""

import math
import re
from collections.abc import Sequence
from enum import Enum
from typing import Any

MISSING = frozenset({"", "-", "NA", "N/A", "NaN"})


def number(cell: str, kind: type, *, decimal_comma: bool) -> Any:
    """The value of a cell in a `float` or `int` column, or a `ValueError`."""
    if cell.strip() in MISSING:
        return None
    if "_" in cell:  # Python would read 1_2 as 12.
        raise ValueError(cell)
    value = kind(cell.replace(",", ".") if decimal_comma else cell)
    return None if kind is float and math.isnan(value) else value


def numbers(column: Sequence[str], kind: type, *, decimal_comma: bool) -> list[Any]:
    """The same for many cells, of which most need no look of their own."""
    joined = "".join(column)
    if decimal_comma and "," in joined:
        column = [cell.replace(",", ".") for cell in column]
    if not any(odd in joined for odd in "_nN"):  # Every spelling of NaN has one of these.
        try:
            return list(map(kind, column))
        except ValueError:
            pass
    # Loggers that leave cells out also repeat their values.
    values = {cell: number(cell, kind, decimal_comma=False) for cell in set(column)}
    return list(map(values.__getitem__, column))


class Kind(Enum):
    BLANK = "blank"  # It is empty, or stands for no value.
    FIGURE = "figure"  # It is a number, a date or a time.
    WORD = "word"


_FIGURE = r"[-+]?[.,]?\d(?:[-+\d.,:/ ]|[eET](?=[-+\d])|Z\Z)*+|\d.{0,20}:\d\d.{0,20}"
_SPREADSHEET_ERROR = r"#[A-Z/0]+[!?]|#N/A"
BLANK = rf"(?i:-*|[?.]|n/?a|[-+]?nan|null|none|nil)|{_SPREADSHEET_ERROR}"
_KIND = re.compile(rf"(?P<figure>{_FIGURE})|(?P<blank>{BLANK})")
_KINDS = {"figure": Kind.FIGURE, "blank": Kind.BLANK}


def kind_of(cell: str) -> Kind:
    match = _KIND.fullmatch(cell)
    return _KINDS[match.lastgroup or ""] if match else Kind.WORD
