"""Find the files that a path, a folder or a glob means, here or in a share."""

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator
from itertools import accumulate, takewhile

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


def only_for_jobs(reader: object) -> TypeError:
    return TypeError(
        f"{reader!r:.200} is on the cars, so it can't be iterated here; "
        "pass it to zmr.run as the inputs"
    )


def inside(path: str, root: str) -> bool:
    return os.path.commonpath([os.path.realpath(path), root]) == root


def _searched(pattern: str, root: str) -> Iterator[str]:
    """What a glob looks into on its way to its matches: folders, and perhaps other things."""
    parts = pattern.split("/")
    wild = [number for number, part in enumerate(parts) if glob.escape(part) != part]
    deepest = len(parts) if parts[-1] == "**" else len(parts) - 1
    for depth in range(min(wild, default=len(parts)), deepest + 1):
        above = "/".join(parts[:depth])
        yield from glob.glob(above, root_dir=root, recursive=True) if above else [""]


def leads_astray(path: str, root: str) -> bool:
    return not inside(path, root) or (os.path.islink(path) and not os.path.exists(path))


def _stray_link(name: str, root: str) -> str | None:
    """The first link on the way to a name, if through it the name is outside `root` or nowhere."""
    if inside(path := os.path.join(root, name), root) and os.path.exists(path):
        return None
    steps = accumulate(name.split("/"), os.path.join)
    return next((step for step in steps if leads_astray(os.path.join(root, step), root)), None)


def _links_in_the_way(pattern: str, root: str) -> Iterator[str]:
    """A glob finds nothing beyond a link to a folder that is absent, or that a sandbox hides."""
    fixed = takewhile(lambda part: glob.escape(part) == part, pattern.split("/"))
    for name in ["/".join(fixed), *_searched(pattern, root)]:
        if not _is_a_file(os.path.join(root, name)) and (link := _stray_link(name, root)):
            yield link


def _is_a_file(path: str) -> bool:
    """For a link to something that can't be seen, going by names, as in `latest.csv -> 31.csv`."""
    if os.path.exists(path):
        return os.path.isfile(path)
    suffix = os.path.splitext(path)[1]
    return os.path.islink(path) and suffix[1:2].isalpha() and os.readlink(path).endswith(suffix)


def _with_literal_brackets(pattern: str, root: str) -> str:
    """Brackets are a set of characters only where no name has them, as `van [2]` does."""
    parts: list[str] = []
    for part in pattern.split("/"):
        literal = part.replace("[", "[[]")
        path = "/".join([*parts, literal])
        named = literal != part and any(glob.iglob(path, root_dir=root, recursive=True))
        parts.append(literal if named else part)
    return "/".join(parts)


def find(pattern: str, root: str, *, confined: bool = False) -> list[str]:
    """Sorted names from `root`.

    If `confined`, a link that leads outside it or nowhere is not followed, and is named in place
    of whatever lies beyond it.
    """

    def walk(name: str, above: frozenset[str]) -> Iterator[str]:
        path = os.path.join(root, name)
        if confined and (link := _stray_link(name, root)):
            yield link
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
            pattern = _with_literal_brackets(pattern, root)
            matches = glob.glob(pattern, root_dir=root, recursive=True)
            if confined:
                matches += _links_in_the_way(pattern, root)
            for name in _searched(pattern, root):
                folder = os.path.join(root, name)
                if os.path.isdir(folder) and (not confined or inside(folder, root)):
                    os.scandir(folder).close()  # A glob passes over those that it can't read.
        return sorted({name for match in matches for name in walk(match, frozenset())})
    except OSError as error:
        raise InputError(f"can't read {error.filename!r}: {error.strerror}") from None
