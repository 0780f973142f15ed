"""A reader of files, as data. A field may be added if it has a default."""

import os
from typing import Any

from msgspec import Struct

from zmr.inputs.csv.options import Options
from zmr.inputs.csv.reader import Csv
from zmr.inputs.databases import Query, Sql
from zmr.inputs.files import FileInput
from zmr.inputs.jsonl import Jsonl
from zmr.inputs.text import Files, Lines
from zmr.inputs.whole import Paths

_TYPES = {"float": float, "int": int, "str": str}


class _Reader(Struct, kw_only=True, tag_field="reader"):
    paths: list[bytes]


class _Lines(_Reader, tag="lines"):
    encoding: str


class _Jsonl(_Reader, tag="jsonl"):
    pass


class _Files(_Reader, tag="files"):
    encoding: str | None


class _Paths(_Reader, tag="paths"):
    pass


class _Csv(_Reader, tag="csv"):
    delimiter: str | None
    skip_rows: int
    encoding: str
    columns: dict[str, str]
    names: tuple[str, ...]


class _Tables(_Csv, tag="tables"):
    typed: bool


class _Sql(_Reader, tag="sql"):
    query: str
    params: int  # its place among the pickled objects
    keyed: bool


StoredReader = _Lines | _Jsonl | _Files | _Paths | _Csv | _Tables | _Sql


def store(reader: FileInput, objects: list[Any]) -> StoredReader:
    """Whatever is the user's own is added to the `objects`, which are pickled."""
    paths = list(map(os.fsencode, reader.patterns))
    match reader:
        case Csv(options=options):
            fields: dict[str, Any] = {
                "delimiter": options.delimiter,
                "skip_rows": options.skip_rows,
                "encoding": options.encoding,
                "columns": {name: kind.__name__ for name, kind in options.columns.items()},
                "names": options.names,
            }
            if type(reader) is Csv:
                return _Csv(paths=paths, **fields)
            return _Tables(paths=paths, typed=vars(reader)["typed"], **fields)
        case Jsonl():
            return _Jsonl(paths=paths)
        case Lines():
            return _Lines(paths=paths, encoding=reader.encoding)
        case Files():
            return _Files(paths=paths, encoding=reader.encoding)
        case Sql(query=query):
            objects.append(query.params)
            return _Sql(paths=paths, query=query.text, params=len(objects) - 1, keyed=reader.keyed)
        case Paths():
            return _Paths(paths=paths)
    raise TypeError(f"{reader!r} has no stored form")


def load(stored: StoredReader, objects: list[Any]) -> FileInput:
    paths = list(map(os.fsdecode, stored.paths))
    match stored:
        case _Tables():
            from zmr.inputs.tables.reader import Tables  # It imports Polars.

            return Tables(paths, _options(stored), typed=stored.typed)
        case _Csv():
            return Csv(paths, _options(stored))
        case _Jsonl():
            return Jsonl(paths, "utf-8")
        case _Lines():
            return Lines(paths, stored.encoding)
        case _Files():
            return Files(paths, stored.encoding)
        case _Sql():
            return Sql(Query(paths[0], stored.query, objects[stored.params]), stored.keyed)
        case _Paths():
            return Paths(paths)


def _options(stored: _Csv) -> Options:
    return Options(
        delimiter=stored.delimiter,
        skip_rows=stored.skip_rows,
        encoding=stored.encoding,
        columns={name: _TYPES[kind] for name, kind in stored.columns.items()},
        names=stored.names,
    )
