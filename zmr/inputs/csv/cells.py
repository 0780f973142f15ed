"""What one cell holds: its value in a typed column, and its kind when a header is looked for."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from typing import Any

import msgspec

MISSING = frozenset({"", "-", "NA", "N/A", "NaN"})
_DECODERS: dict[type, msgspec.json.Decoder[Any]] = {
    float: msgspec.json.Decoder(list[float]),
    int: msgspec.json.Decoder(list[int]),
}


def number(cell: str, kind: type, *, decimal_comma: bool) -> Any:
    """The value of a cell in a `float` or `int` column, or a `ValueError`."""
    if cell.strip() in MISSING:
        return None
    if "_" in cell:  # Python would read 1_2 as 12.
        raise ValueError(cell)
    value = kind(cell.replace(",", ".") if decimal_comma else cell)
    return None if kind is float and math.isnan(value) else value


def numbers(column: Sequence[str], kind: type, *, decimal_comma: bool) -> list[Any]:
    """The same for many cells."""
    if decimal_comma:
        column = [cell.replace(",", ".") for cell in column]
    # Most numbers are written as JSON has them, and msgspec reads those five times as fast.
    with suppress(msgspec.DecodeError):
        values: list[Any] = _DECODERS[kind].decode(f"[{','.join(column)}]")
        if len(values) == len(column):
            return values
    # A column with gaps in it tends to repeat its values.
    known = {cell: number(cell, kind, decimal_comma=False) for cell in set(column)}
    return list(map(known.__getitem__, column))


class Kind(Enum):
    BLANK = "blank"  # It is empty, or stands for no value.
    FIGURE = "figure"  # It is a number, a date or a time.
    WORD = "word"


_FIGURE = r"[-+]?[.,]?\d(?:[-+\d.,:/ ]|[eET](?=[-+\d])|Z\Z)*+|\d.{0,20}:\d\d.{0,20}"
_SPREADSHEET_ERROR = r"#[A-Z/0]+[!?]|#N/A"
BLANK = rf"(?i:-*|[?.]|n/?a|[-+]?nan|null|none|nil)|{_SPREADSHEET_ERROR}"
_KIND = re.compile(rf"(?P<figure>{_FIGURE})|(?P<blank>{BLANK})")
_ALL_NUMBERS = re.compile(r"(?:-?[0-9][0-9.]*+(?:\0|\Z))++")
_KINDS = {"figure": Kind.FIGURE, "blank": Kind.BLANK}


@lru_cache(maxsize=4096)  # The files of one job have the same names.
def kind_of(cell: str) -> Kind:
    match = _KIND.fullmatch(cell)
    return _KINDS[match.lastgroup or ""] if match else Kind.WORD


def kinds_of(cells: list[str]) -> list[Kind]:
    if _ALL_NUMBERS.fullmatch("\0".join(cells)):  # This halves the cost of a small log.
        return [Kind.FIGURE] * len(cells)
    return list(map(kind_of, cells))
