"""The folders that a car's owner shares, and whether each is really there.

A mount point with no disk on it looks like an empty folder. So a worker expects a disk wherever
/etc/fstab names one, and wherever it has ever seen one, above or within a share. In a container the
mounts don't show, so an empty folder must also be the very one that last held the share's files.
"""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from zmr import home, log
from zmr.errors import Error

FORMAT = 1


class Unmounted(Exception):
    """A disk that holds all or some of a share isn't mounted."""


@dataclass
class _Seen:
    mount_points: set[str] = field(default_factory=set)
    inodes: dict[str, int] = field(default_factory=dict)  # of each folder, when it last held files


def parse(options: Iterable[str]) -> dict[str, str]:
    """From the `--share` options, each name with its path. Links in it are not yet followed."""
    paths: dict[str, str] = {}
    for option in options:
        name, _, folder = option.partition("=")
        if not folder or not re.fullmatch(r"\w[\w.-]{0,63}", name) or name in paths:
            raise ValueError(f"--share takes NAME=DIR, with each NAME a new word, not {option!r}")
        paths[name] = str(Path(folder).expanduser().absolute())
        if not os.path.isdir(paths[name]):
            raise ValueError(f"--share {name}: {folder} is not a folder")
        os.listdir(_real_folder(name, paths[name]))
    return paths


def _real_folder(name: str, path: str) -> str:
    folder = os.path.realpath(path)
    for private in (home.state().resolve(), home.cache().resolve()):
        if private.is_relative_to(folder):
            raise ValueError(
                f"--share {name} would share zmr's own keys and files, in {private}; "
                "share a smaller folder, or set ZMR_HOME to one outside it"
            )
    return folder


class Shares:
    def __init__(self, paths: dict[str, str], memory: Path | None) -> None:
        """`memory` is the file that keeps the mount points which this worker has seen."""
        self._paths = paths
        self._memory = memory
        self._seen = _recall(memory) if memory else _Seen()
        self.note_disks()

    def folders(self, names: Iterable[str]) -> dict[str, str]:
        """Where those that this car has are now.

        Raises `Unmounted`, or `ValueError` for one that may no longer be shared.
        """
        folders = {n: _real_folder(n, self._paths[n]) for n in names if n in self._paths}
        for name, folder in folders.items():
            expected = {
                point for point in self._seen.mount_points | _in_fstab() if _overlap(point, folder)
            }
            for point in expected:
                os.path.exists(f"{point}/.")  # This mounts a disk that is mounted on demand.
            self.note_disks()
            if absent := expected - _mounted():
                point = min(absent)
                remembered = point in self._seen.mount_points
                forget = self._how_to_forget() if remembered else "take it out of /etc/fstab"
                raise Unmounted(f"{point} isn't mounted; if no disk belongs there, {forget}")
            with suppress(OSError):  # A folder that is gone is for the task to report.
                inode = os.stat(folder).st_ino
                if self._seen.inodes.get(folder, inode) != inode:
                    raise Unmounted(
                        f"{folder} is empty, and isn't the folder that held the files of {name}; "
                        f"if its disk is mounted, {self._how_to_forget()}"
                    )
        return folders

    def note_disks(self) -> None:
        """Call now and then, since a disk may be mounted after the worker has started."""
        if not (self._paths and self._memory):
            return
        folders = list(map(os.path.realpath, self._paths.values()))
        points = {point for point in _mounted() for folder in folders if _overlap(point, folder)}
        seen = _Seen(self._seen.mount_points | points, dict(self._seen.inodes))
        for folder in folders:
            with suppress(OSError), os.scandir(folder) as entries:
                if next(entries, None):
                    seen.inodes[folder] = os.stat(folder).st_ino
        if seen != self._seen:
            self._seen = seen
            try:
                _remember(self._memory, seen)
            except OSError as error:
                log.write("error", "can't save the shares' mount points", error=str(error))

    def _how_to_forget(self) -> str:
        return f"delete {self._memory} and restart the worker"


def _overlap(point: str, folder: str) -> bool:
    return os.path.commonpath([point, folder]) in (point, folder)


def _mounted() -> set[str]:
    return _mount_points(Path("/proc/self/mounts"))


def _in_fstab() -> set[str]:
    return set(map(os.path.realpath, _mount_points(Path("/etc/fstab"))))


def _mount_points(table: Path) -> set[str]:
    """Of a file in the format of fstab, which writes a space as an octal escape."""
    points = set()
    with suppress(OSError):
        for line in table.read_bytes().splitlines():
            match line.split():
                case [device, *_] if device.startswith(b"#"):
                    pass
                case [_, _, b"autofs", *_]:
                    pass  # It only stands ready for a disk, which then has a line of its own.
                case [_, point, *_] if point.startswith(b"/") and point != b"/":
                    points.add(os.fsdecode(re.sub(rb"\\([0-3][0-7]{2})", _unescape, point)))
    return points


def _unescape(octal: re.Match[bytes]) -> bytes:
    return bytes([int(octal[1], 8)])


def _recall(memory: Path) -> _Seen:
    try:
        stored = json.loads(memory.read_bytes())
        if stored["format"] > FORMAT:
            raise Error(f"{memory} is from a later zmr; upgrade this one")
        return _Seen(set(stored["mount_points"]), dict(stored["inodes"]))
    except FileNotFoundError:
        return _Seen()
    except (ValueError, KeyError, TypeError):
        raise Error(f"{memory} is damaged; mount the shares' disks, then delete it") from None


def _remember(memory: Path, seen: _Seen) -> None:
    stored = {"format": FORMAT, "mount_points": sorted(seen.mount_points), "inodes": seen.inodes}
    home.write_whole(memory, json.dumps(stored).encode())
