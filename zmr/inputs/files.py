"""The base of `zmr.lines` and its kin."""

from collections.abc import Iterator
from typing import Any

from zmr.inputs import splits
from zmr.inputs.file_format import FileFormat


class FileInput(FileFormat):
    """Files for a job to read, or for a plain loop."""

    def __iter__(self) -> Iterator[Any]:
        """The values that a map would get, read here and now."""
        return splits.read_here(self)
