"""The files that lie with the user's modules, for a task on another machine.

A file that the job doesn't name is there only as an entry in its folder, so a task never sees a
shorter one. Python raises when it is opened or examined. For a library that does so by itself, the
entry is a link that leads round in a circle.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from zmr import stable
from zmr.caller import modules, unsent

_root = ""  # in a task: where the copies are
_withheld: set[str] = set()


class Folders:
    """All paths that it gives are from the import root."""

    def __init__(self) -> None:
        self._starts: dict[str, str] = {}  # the folders to look in, each with its import root
        self._ways: set[str] = set()  # folders that lead to something that the job holds
        self._held: set[str] = set()
        self._sent_whole: set[str] = set()

    def add(
        self, path: str, *, root: str, beside: bool = False, held: bool = False, whole: bool = False
    ) -> stable.Call:
        """Gives what a task has for the path, and notes that it may look around in that package.

        With `beside` it may do so in the import root too, if that is where the path lies. A file
        that is `held` is sent, and so is all that is in a `whole` folder.
        """
        relative = os.path.relpath(path, root)
        self._ways.update(map(str, Path(relative, "*").parents))
        if held and not path.endswith(".py"):  # `__file__` itself doesn't ask for the source.
            self._held.add(relative)
        if whole:
            self._sent_whole.add(relative)
        top = Path(root, relative.partition("/")[0])
        if top.is_dir() or beside or held or whole:
            self._starts[str(top) if top.is_dir() else root] = root
        return stable.Call(_copy_of, relative)

    def choose(self, names: set[str]) -> dict[str, Path | None]:
        """Each file, with None if it isn't sent. A folder's name ends in a slash."""
        starts = self._starts.items()
        return dict(each for start, root in starts for each in self._walk(start, root, names))

    def _walk(self, folder: str, root: str, names: set[str]) -> Iterator[tuple[str, Path | None]]:
        for path in sorted(Path(folder).glob("*")):
            relative = path.relative_to(root)
            is_asked_for = str(relative) in self._sent_whole or (
                path.name[0] != "." and not self._sent_whole.isdisjoint(map(str, relative.parents))
            )
            is_named = is_asked_for or (path.name in names and path.name[0] != ".")
            if path.name == "__pycache__":
                continue
            if path.is_dir() and (is_named or str(relative) in self._ways):
                yield f"{relative}/", path
                yield from self._walk(str(path), root, names)
            elif path.is_file():
                yield str(relative), path if is_named or str(relative) in self._held else None
            else:
                yield f"{relative}/", None


def roots() -> set[str]:
    """The folders in which the user's modules were found."""
    named = ((modules.import_name(each), each) for each in modules.loaded_and_script())
    found = {modules.import_root(name, modules.location(each)) for name, each in named if name}
    return {each for root in found for each in (root, os.path.realpath(root))} - {"/"}


@stable.name("path")
def _copy_of(relative: str) -> str:
    return os.path.normpath(os.path.join(_root, relative))


def adopt(root: Path, withheld: list[bytes]) -> None:
    """The name of a folder among the `withheld` ends in a slash."""
    global _root
    if withheld and not _withheld:
        sys.addaudithook(_before_opening)
        os.stat = _stat
    _root = str(root)
    _withheld.clear()
    for name in map(os.fsdecode, withheld):
        (path := root / name).parent.mkdir(0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):  # Another of the job's processes was quicker.
            if name.endswith("/"):
                path.mkdir(0o700)
            elif name.endswith(".py"):  # It may be a shell's `__file__`, which has to be real.
                path.touch(0o600, exist_ok=False)
            else:
                path.symlink_to(path.name)
    _withheld.update(os.fsdecode(name).rstrip("/") for name in withheld)


def advice(error: str) -> str:
    """For the error of a library that has opened a file by itself."""
    met = [name for name in _withheld if re.search(rf"/{re.escape(name)}\b", error)]
    return _not_named(Path(max(met, key=len))) if met else ""


def _not_named(path: Path) -> str:
    folder = f', or for all of its folder send=["{path.parent}"]' if len(path.parts) > 2 else ""
    return unsent.not_named(str(path)) + folder


def _refuse_if_withheld(path: object) -> None:
    if isinstance(path, str | bytes | os.PathLike):
        whole = os.path.abspath(os.fsdecode(path))
        relative = Path(os.path.relpath(whole, _root)) if whole.startswith(_root) else Path()
        if not _withheld.isdisjoint(map(str, [relative, *relative.parents])):
            unsent.refuse(_not_named(relative))


def _before_opening(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("open", "os.listdir", "os.scandir", "sqlite3.connect"):
        _refuse_if_withheld(arguments[0])


def _stat(path: Any, *, stat: Any = os.stat, **options: Any) -> Any:
    """Or else `os.path.exists` would say no."""
    try:
        return stat(path, **options)
    except OSError:
        _refuse_if_withheld(path)
        raise
