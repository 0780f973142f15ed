"""Read the rows of a query: from an SQLite file, here or on the cars, or from any connection."""

import os
import pickle
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex
from typing import IO, Any

from zmr.errors import InputError
from zmr.inputs import paths
from zmr.inputs.chunks import Chunk, Reading, numbered
from zmr.inputs.files import FileInput, Opened
from zmr.text import one_line

Params = Sequence[Any] | Mapping[str, Any]
Row = dict[str, Any]
_FETCH = 500  # rows


def sql(database: Any, query: str, params: Params = ()) -> "Query":
    """Each row of a query, as a dict of column to value. Its key is its number, from 1.

    `database` is a DB-API connection, or the path of an SQLite file, which is opened read-only.
    A `fleet://` path runs the query on each matching file, on its own car.
    """
    if not isinstance(query, str):
        raise TypeError(f"query must be SQL text, not {type(query).__name__}")
    if isinstance(params, str | bytes) or not isinstance(params, Sequence | Mapping):
        raise TypeError(f"params must be a tuple or a dict, such as ({params!r},)")
    if isinstance(database, str | os.PathLike):
        [database] = paths.patterns(database)
        if "://" in database and not paths.in_share(database):
            raise ValueError("for a database server, pass a connection from its driver, not a URL")
    elif not hasattr(database, "cursor"):
        raise TypeError("database must be the path of an SQLite file, or a DB-API connection")
    return Query(database, query, params)


@contextmanager
def _opened(path: str, label: str) -> Iterator[sqlite3.Connection]:
    try:
        with open(path := os.path.realpath(path), "rb") as file:
            before, logged = os.fstat(file.fileno()).st_mtime_ns, file.read(20)[18:] == b"\2\2"
        # Even a reader of a write-ahead-log database would make files beside it, unless told that
        # nobody is writing. With no log there nobody is, but then there are no locks either.
        unlocked = logged and not os.path.exists(f"{path}-wal")
        uri = f"{Path(path).as_uri()}?mode=ro&immutable={unlocked:d}"
        connection = sqlite3.connect(uri, uri=True)
    except (OSError, sqlite3.Error) as error:
        raise InputError(f"can't open {label}: {error}") from None
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # ATTACH and VACUUM INTO could write
    with closing(connection):
        yield connection
    if unlocked and os.stat(path).st_mtime_ns != before:
        raise InputError(f"{label} was written to while the query ran; run the job again")


def _cursor(connection: Any) -> Any:
    if any(kind.__module__.startswith("psycopg") for kind in type(connection).__mro__):
        # Without a name, the driver would load the whole answer at once.
        return connection.cursor(f"zmr_{token_hex(4)}", withhold=connection.autocommit)
    return connection.cursor()


@dataclass
class Query:
    database: Any
    text: str
    params: Params

    def batches(self, connection: Any, label: str, *, keyed: bool) -> Iterator[list[Any]]:
        try:
            with closing(_cursor(connection)) as cursor:
                cursor.execute(self.text, *[self.params] * bool(self.params))
                number = 1
                while fetched := cursor.fetchmany(_FETCH):
                    rows = _as_dicts(fetched, [column[0] for column in cursor.description])
                    yield list(enumerate(rows, number)) if keyed else rows
                    number += len(rows)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"the query failed on {label}: {one_line(str(error))}") from error

    def from_file(self, path: str, label: str, *, keyed: bool) -> Iterator[list[Any]]:
        with _opened(path, label) as connection:
            yield from self.batches(connection, label, keyed=keyed)

    def source(self, *, keyed: bool, elsewhere: bool) -> FileInput | Iterator[list[Any]]:
        """`elsewhere`: the rows will be read on another thread."""
        if not isinstance(self.database, str):
            batches = self.batches(self.database, "the connection", keyed=keyed)
            tied = elsewhere and isinstance(self.database, sqlite3.Connection)
            return _set_aside(batches) if tied else batches
        if paths.in_share(self.database):
            return Sql(self, keyed)
        path = os.path.abspath(os.path.expanduser(self.database))
        if not os.path.isfile(path):
            raise InputError(f"no SQLite file at {self.database!r}")
        return self.from_file(path, repr(self.database), keyed=keyed)


def _as_dicts(rows: Sequence[Any], names: list[str]) -> list[Row]:
    name, times = Counter(names).most_common(1)[0]
    if times > 1:
        raise InputError(f"the query has {times} columns named {name!r}; rename with AS")
    if isinstance(rows[0], Mapping):
        rows = [[row[name] for name in names] for row in rows]
    return [
        {n: bytes(v) if type(v) is memoryview else v for n, v in zip(names, row, strict=True)}
        for row in rows
    ]


def _set_aside(batches: Iterator[list[Any]]) -> Iterator[list[Any]]:
    """Read now, into a temporary file: an SQLite connection works only on its own thread."""

    def again(file: IO[bytes], count: int) -> Iterator[list[Any]]:
        with file:
            file.seek(0)
            yield from (pickle.load(file) for _ in range(count))

    file = tempfile.TemporaryFile()  # noqa: SIM115
    return again(file, len([file.write(pickle.dumps(batch)) for batch in batches]))


class Sql(FileInput):
    opens_files = True  # a database may change, and SQLite's own locks make that safe

    def __init__(self, query: Query, keyed: bool) -> None:
        super().__init__(query.database)
        self._query = query
        self._keyed = keyed

    def read(self, source: Opened) -> Reading:
        label, first = source.piece.label, 1
        if source.path and not source.path.endswith(("-wal", "-shm", "-journal")):
            for rows in self._query.from_file(source.path, label, keyed=self._keyed):
                yield Chunk(None, rows, numbered(f"{label}, row", first))
                first += len(rows)
