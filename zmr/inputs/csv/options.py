"""What the user has said about some CSV files."""

from collections import Counter
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass

from zmr.inputs import decoding

Columns = Iterable[str] | Mapping[str, type]

_TYPES = (float, int, str)


@dataclass(frozen=True, kw_only=True)
class Options:
    delimiter: str | None
    skip_rows: int
    encoding: str
    columns: dict[str, type]  # It is empty if all are wanted, as text.
    names: tuple[str, ...]  # It is empty if the files have a header.

    def __post_init__(self) -> None:
        if self.delimiter is not None and not _is_delimiter(self.delimiter):
            raise ValueError(
                f"delimiter must be one character, and not a quote: {self.delimiter!r}"
            )
        if not isinstance(self.skip_rows, int) or self.skip_rows < 0:
            raise ValueError(f"skip_rows must be a number of lines, not {self.skip_rows!r}")
        for name in self.columns:
            if self.names and name not in self.names:
                raise ValueError(f"columns has {name!r}, which isn't one of names")


def checked_options(
    *,
    delimiter: str | None,
    skip_rows: int,
    encoding: str,
    columns: Columns | None,
    names: Iterable[str] | None,
) -> Options:
    return Options(
        delimiter=delimiter,
        skip_rows=skip_rows,
        encoding=decoding.codec_name(encoding),
        columns=_checked_columns(columns),
        names=_checked_names(names, option="names"),
    )


def _is_delimiter(delimiter: object) -> bool:
    return isinstance(delimiter, str) and len(delimiter) == 1 and delimiter not in '"\r\n\0'


def _checked_names(names: Iterable[str] | None, *, option: str) -> tuple[str, ...]:
    if names is None:
        return ()
    unordered = option == "names" and isinstance(names, Set)
    if isinstance(names, str | bytes) or not isinstance(names, Iterable) or unordered:
        raise TypeError(f"{option} must be a list of names, not {names!r}")
    listed = tuple(names)
    if not listed:
        raise ValueError(f"{option} is empty; give at least one name, or leave it out")
    for name in listed:
        if not isinstance(name, str):
            raise TypeError(f"{option} must hold the columns' names, not {name!r}")
    [(name, times)] = Counter(listed).most_common(1)
    if times > 1:
        raise ValueError(f"{option} has {name!r} twice; a second such column is {name + '.1'!r}")
    return listed


def _checked_columns(columns: Columns | None) -> dict[str, type]:
    names = _checked_names(columns, option="columns")
    if not isinstance(columns, Mapping):
        return dict.fromkeys(names, str)
    for name, kind in columns.items():
        if kind not in _TYPES:
            raise TypeError(f"column {name!r} must be float, int or str, not {kind!r}")
    return dict(columns)
