"""Give a map each file as a path, for it to open as it likes."""

import os
import tempfile
from pathlib import Path

from zmr.data.blobs import NoRoom
from zmr.inputs import pieces
from zmr.inputs.chunks import Chunk, Reading
from zmr.inputs.files import FileInput, Opened
from zmr.inputs.paths import Paths as Patterns
from zmr.protocol import limits


def paths(paths: Patterns) -> FileInput:
    """A `pathlib.Path` for each file, which holds only until the map returns.

    This is for a map that needs a file's records in order, as in `for row in zmr.csv(path)`, and
    for formats that another library reads.
    """
    return Paths(paths)


class Paths(FileInput):
    opens_files = True

    def read(self, source: Opened) -> Reading:
        label = source.piece.label
        if source.path:
            if not os.path.isfile(source.path):
                raise pieces.changed(label)
            yield Chunk(source.name, [Path(source.path)], lambda _: label)
            return
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            path = Path(folder, os.path.basename(source.name))
            try:
                with path.open("wb") as file:
                    while data := source.read(limits.BLOCK):
                        file.write(data)
                        yield Chunk(source.name, [], lambda _: label)  # It shows progress.
            except OSError as error:
                raise NoRoom(f"can't write {label} to {folder}: {error.strerror}") from None
            yield Chunk(source.name, [path], lambda _: label)
