"""Find the files that a path, a folder or a glob means, here or in a share."""

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator

from zmr.errors import InputError

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_FLEET = re.compile(r"fleet://(\w[\w.-]{0,63})(?:/+(.*))?", re.DOTALL)


def patterns(paths: Paths) -> list[str]:
    found = [paths] if isinstance(paths, str | bytes | os.PathLike) else list(paths)
    if not found:
        raise InputError("no file matches: the list of paths is empty")
    if not all(isinstance(path, str | bytes | os.PathLike) for path in found):
        raise TypeError("paths must be a file, a folder, a glob or a list of them")
    for pattern in (names := list(map(os.fsdecode, found))):
        in_share(pattern)
    return names


def in_share(pattern: str) -> tuple[str, str] | None:
    """The share that a `fleet://` path names, and the rest of it."""
    if not pattern.startswith("fleet:/"):
        return None
    match = _FLEET.fullmatch(pattern)
    if not match or ".." in (match[2] or "").split("/"):
        raise ValueError(f"{pattern!r} must look like 'fleet://SHARE/path', with no '..' in it")
    return match[1], match[2] or ""


def inside(path: str, root: str) -> bool:
    return os.path.commonpath([os.path.realpath(path), root]) == root


def _searched(pattern: str, root: str) -> Iterator[str]:
    parts = pattern.split("/")
    wild = [number for number, part in enumerate(parts) if glob.escape(part) != part]
    for depth in range(min(wild, default=len(parts)), len(parts) + (parts[-1] == "**")):
        above = "/".join([*parts[:depth], ""])
        for name in glob.glob(above, root_dir=root, recursive=True) if above else [""]:
            yield os.path.join(root, name)


def find(pattern: str, root: str, *, confined: bool = False) -> list[str]:
    """Sorted names from `root`. `confined` leaves out whatever a link takes outside it."""

    def walk(name: str, above: frozenset[str]) -> Iterator[str]:
        path = os.path.join(root, name)
        if confined and not inside(path, root):
            return
        mode = os.stat(path).st_mode
        if stat.S_ISREG(mode):
            yield name
        elif stat.S_ISDIR(mode):
            if (real := os.path.realpath(path)) not in above:
                for entry in os.listdir(path):
                    if not entry.startswith("."):
                        yield from walk(os.path.join(name, entry), above | {real})
        elif name == pattern:
            raise InputError(f"{name!r} is a pipe or a device; pass its open file as the inputs")

    if not confined:
        pattern = os.path.expanduser(pattern)
    try:
        if os.path.lexists(os.path.join(root, pattern)) and (pattern or confined):
            matches = [pattern]
        else:
            matches = glob.glob(pattern, root_dir=root, recursive=True)
            for folder in _searched(pattern, root):  # glob passes over those that it can't read
                if not confined or inside(folder, root):
                    os.scandir(folder).close()
        return sorted({name for match in matches for name in walk(match, frozenset())})
    except OSError as error:
        raise InputError(f"can't read {error.filename!r}: {error.strerror}") from None
