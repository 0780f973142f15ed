"""`zmr result`: a result on a terminal, or in a file."""

import csv
import datetime
import importlib.util
import io
import sys
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec import json
from rich.console import Console
from rich.table import Table
from rich.text import Text

from zmr.cli.columns import Columns, columns
from zmr.client.result import Result
from zmr.errors import Error
from zmr.text import NAMED, one_line, some_of

_SHOWN = 1000  # rows, on a terminal
_FORMULA = ("=", "+", "-", "@")  # A spreadsheet runs a cell that begins with one of these.
_PARQUET_TYPES = {bool, int, float, str, bytes, datetime.date, datetime.datetime}
_encode_json = json.Encoder(decimal_format="number", enc_hook=str).encode


def writer(out: Path | None) -> Callable[[Result], object]:
    """A mistake in `out` is found now, and not after days of waiting for the result."""
    if out is None:
        return _show
    if (encode := _ENCODERS.get(out.suffix.lower())) is None:
        raise ValueError(f"--out must end in {', '.join(_ENCODERS)}, and not as {out.name!r} does")
    if not out.parent.is_dir():
        raise ValueError(f"--out: there is no folder {str(out.parent)!r}")
    if encode is _parquet and not importlib.util.find_spec("polars"):
        raise Error("writing Parquet needs Polars: pip install 'zmr[tables]'")
    return lambda result: out.write_bytes(encode(columns(result)))


def left_out(result: Result) -> Iterator[str]:
    """A table can't say what it lacks, so these lines go beside it."""
    if missing := result.missing:
        chosen = len(missing) + len(result.cars)
        yield f"Without {len(missing)} of {chosen} cars: {one_line(some_of(missing))}"
    for car, why in islice(result.stats["left_out"].items(), NAMED):
        yield f"{one_line(car)}: {one_line(why)}"
    if result.cars:
        car, tally = min(result.cars.items(), key=lambda pair: pair[1].as_of)
        as_of = tally.as_of.astimezone().isoformat(" ", "seconds")
        yield f"The oldest part is from {one_line(car)}, as of {as_of}."
    if skipped := result.skipped:
        yield f"Skipped records: {len(skipped):,}. The first is at {one_line(skipped[0].where)}"


def _rows(table: Columns) -> Iterator[tuple[Any, ...]]:
    return zip(*table.values(), strict=True)


def _to_json(value: Any) -> bytes:
    def within_json(each: Any) -> Any:
        """JSON has no number for an infinity."""
        match each:
            case float() | Decimal() if not Decimal(each).is_finite():
                return None if Decimal(each).is_nan() else str(Decimal(each))
            case list():
                return list(map(within_json, each))
            case dict():
                return {name: within_json(field) for name, field in each.items()}
        return each

    return _encode_json(within_json(value))


def _as_text(cell: Any) -> str:
    match cell:
        case None:
            return ""
        case datetime.date() | datetime.time():
            return cell.isoformat()
        case list() | dict():
            return _to_json(cell).decode()
        case bytes():
            return _to_json(cell).decode().strip('"')
    return str(cell)


def _show(result: Result) -> None:
    table = columns(result)
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(_csv(table))
        sys.stdout.flush()
        return
    shown = Table(box=None, pad_edge=False, header_style="bold")
    for name in table:
        shown.add_column(Text(one_line(name)), overflow="fold")
    for row in islice(_rows(table), _SHOWN):
        shown.add_row(*(Text(one_line(_as_text(cell))) for cell in row))
    console = Console(highlight=False)
    console.print(shown)
    if len(result) > _SHOWN:
        console.print(f"These are the first {_SHOWN:,} of {len(result):,} rows; --out writes all.")


def _csv(table: Columns) -> bytes:
    def for_a_spreadsheet(cell: Any) -> Any:
        if isinstance(cell, int | float | Decimal):
            return cell
        text = _as_text(cell)
        return f"'{text}" if text.lstrip().startswith(_FORMULA) else text

    file = io.StringIO()
    # All text is quoted, so a spreadsheet that parts cells at semicolons finds no formula either.
    rows = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    rows.writerow(map(for_a_spreadsheet, table))
    rows.writerows(map(for_a_spreadsheet, row) for row in _rows(table))
    return file.getvalue().encode(errors="backslashreplace")


def _json_lines(table: Columns) -> bytes:
    return b"".join(_to_json(dict(zip(table, row, strict=True))) + b"\n" for row in _rows(table))


def _parquet(table: Columns) -> bytes:
    import polars

    def series(name: str, cells: list[Any]) -> Any:
        """A column that is not of one plain type is written as text, so that nothing is lost."""
        kinds = {type(cell) for cell in cells if cell is not None}
        largest = max((abs(cell) for cell in cells if type(cell) is int), default=0)
        if kinds == {int, float} and largest <= 2**53:
            return polars.Series(name, cells, dtype=polars.Float64)
        offsets = {cell.utcoffset() for cell in cells if type(cell) is datetime.datetime}
        has_one_zone = offsets in ({None}, {datetime.timedelta(0)}, set())
        if len(kinds) == 1 and kinds <= _PARQUET_TYPES and has_one_zone and largest < 2**63:
            return polars.Series(name, cells)
        texts = [None if cell is None else _as_text(cell) for cell in cells]
        return polars.Series(name, texts, dtype=polars.String)

    file = io.BytesIO()
    polars.DataFrame([series(name, cells) for name, cells in table.items()]).write_parquet(file)
    return file.getvalue()


_ENCODERS = {".csv": _csv, ".jsonl": _json_lines, ".parquet": _parquet}
