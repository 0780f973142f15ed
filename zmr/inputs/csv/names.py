"""The names of a header, and where the wanted columns are among them."""

from collections.abc import Iterable, Sequence

from zmr.inputs.csv.rows import COMMENT_MARKS
from zmr.text import listed


def unique(names: Sequence[str]) -> tuple[str, ...]:
    """Name a second `speed` `speed.1`, as pandas does."""
    taken = set(names)
    given: dict[str, None] = {}
    for name in names:
        new_name = name
        number = 0
        while new_name in given or (number and new_name in taken):
            number += 1
            new_name = f"{name}.{number}"
        given[new_name] = None
    return tuple(given)


def positions(names: Sequence[str], columns: Iterable[str]) -> dict[str, int]:
    """Where those of the columns are that the names include."""
    found = {name.strip(): at for at, name in enumerate(names)}
    for mark in COMMENT_MARKS:
        if names[0].startswith(mark):  # numpy, for one, writes the header as a comment.
            found.setdefault(names[0].removeprefix(mark).strip(), 0)
    return {name: found[name.strip()] for name in columns if name.strip() in found}


def lacks(names: Sequence[str], columns: Iterable[str]) -> str:
    """Say which of the columns aren't among the names, if any."""
    found = positions(names, columns)
    absent = [repr(name) for name in columns if name not in found]
    return f"there is no column {' or '.join(absent)} among {listed(names)}" if absent else ""


def as_advice(cells: Sequence[str]) -> str:
    """A header's first names, for an error to suggest."""
    return listed(unique(cells), most=6)
