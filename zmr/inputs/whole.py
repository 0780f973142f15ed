"""Give a map each file as a path, for it to open as it likes."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from zmr.errors import InputError
from zmr.inputs.chunks import Chunk, Reading
from zmr.inputs.file_format import Opened
from zmr.inputs.file_versions import DATABASE_LOGS
from zmr.inputs.files import FileInput
from zmr.inputs.paths import Paths as Patterns
from zmr.inputs.pieces import Piece, check_not_replaced
from zmr.protocol import limits
from zmr.store import descriptors
from zmr.store.blobs import NoRoom


def paths(paths: Patterns) -> FileInput:
    """A `pathlib.Path` for each file, which holds only until the map returns.

    This is for a map that needs a file's records in order, as in `for row in zmr.csv(path)`, and
    for formats that another library reads.
    """
    return Paths(paths)


def _set_time(path: Path, nanoseconds: int) -> None:
    os.utime(path, ns=(nanoseconds, nanoseconds))


set_time = _set_time  # A sandboxed task may not, and puts here a way to ask its worker.


class Paths(FileInput):
    opens_files = True

    def check_sendable(self, files: list[Piece]) -> None:
        for file in files:
            for log in (os.fsdecode(file.path) + end for end in DATABASE_LOGS):
                if _is_in_use(log):
                    raise InputError(
                        f"{file.label} is a database whose log a copy would lack; "
                        "close it first, or query it with zmr.sql"
                    )

    def read(self, source: Opened) -> Reading:
        label = source.piece.label
        if source.path:
            check_not_replaced(source.piece, source.path, may_shrink=False)
            yield Chunk(source.name, [Path(source.path)], lambda _: label)
            return
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            # Below the caller's folders, whose names may tell the map something.
            path = Path(folder + os.path.normpath(os.fsdecode(source.piece.path)))
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    while data := source.read(limits.BLOCK):
                        file.write(data)
                        yield Chunk(source.name, [], lambda _: label)  # It shows progress.
            except OSError as error:
                raise NoRoom(f"can't write {label} to {folder}: {error.strerror}") from None
            set_time(path, source.piece.stamp[2])
            yield Chunk(source.name, [path], lambda _: label)


def _is_in_use(log: str) -> bool:
    """One that isn't is absent, empty, or begins with zeros."""
    with suppress(OSError), descriptors.reading(log) as file:
        return any(file.read(8))
    return False


def describe(name: str, path: Path) -> Iterator[tuple[str, tuple[int, float]]]:
    """The map of `zmr ls`."""
    status = path.stat()
    yield name, (status.st_size, status.st_mtime)
