"""Print rows in columns. No cell is cut or folded, so each row is one line for `grep`."""

from collections.abc import Iterable, Sequence

import click
from rich.cells import cell_len

from zmr.text import one_line

_COLOURS = {
    "busy": "green",
    "running": "green",
    "answered": "green",
    "late": "yellow",
    "failed": "red",
    "too old": "red",
    "too new": "red",
}


def show(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(headings, *cells, strict=True)]

    def line(row: Sequence[str]) -> str:
        padded = (
            _coloured(cell) + " " * (width - cell_len(cell))
            for cell, width in zip(row, widths, strict=True)
        )
        return "  ".join(padded).rstrip()

    click.echo("\n".join([click.style(line(headings), bold=True), *map(line, cells)]))


def _coloured(cell: str) -> str:
    return click.style(cell, fg=_COLOURS[cell]) if cell in _COLOURS else cell
