"""Keep the environments that jobs have needed, and have the missing ones built."""

import hashlib
import os
import re
import sys
import threading
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec.structs import replace

from zmr import home, text
from zmr.errors import Error
from zmr.process.build import Build, Environment
from zmr.protocol import libraries
from zmr.protocol.model import JobSpec
from zmr.spawn import PYTHON
from zmr.version import __version__

Then = Callable[[Environment | Error], None]


class Environments:
    def __init__(self, root: Path, disk: int, call: Callable[[Callable[[], object]], None]) -> None:
        """`call` runs a function on the worker's loop."""
        self._root = root
        self._disk = disk
        self._call = call
        self._builds: dict[Path, tuple[Build, list[tuple[str, Then]]]] = {}  # with who waits
        self._in_use: dict[str, int | None] = {}  # a lock for each job
        self._turn = threading.Lock()
        self.size = sum(found.size for found in self._built().values())

    def provide(self, job: str, spec: JobSpec, then: Then) -> None:
        """Call back at once, or when the build ends."""
        if spec.if_lacking:
            spec = replace(spec, requirements=_all_requirements(spec), if_lacking=())
        if spec.python == PYTHON and not spec.requirements:
            then(Environment())
            return
        needs = repr((spec.python, sorted(spec.requirements), PYTHON, __version__))
        folder = self._root / hashlib.sha256(needs.encode()).hexdigest()[:20]
        if ready := _read(folder):
            if job not in self._in_use:
                os.utime(folder)
                self._in_use[job] = home.lock(folder, wait=True, shared=True)
            then(ready)
            return
        if folder not in self._builds:
            self._builds[folder] = (build := Build(spec)), []
            threading.Thread(target=self._build, args=[build, folder], daemon=True).start()

        def built(end: Environment | Error) -> None:
            if isinstance(end, Error):
                then(end)
            else:
                self.provide(job, spec, then)

        self._builds[folder][1].append((job, built))

    def release(self, job: str) -> None:
        if (lock := self._in_use.pop(job, None)) is not None:
            os.close(lock)
        for folder, (build, waiting) in list(self._builds.items()):
            waiting[:] = [(other, then) for other, then in waiting if other != job]
            if not waiting:
                build.stop()
                del self._builds[folder]

    def _built(self) -> dict[Path, Environment]:
        return {folder: found for folder in self._root.glob("*") if (found := _read(folder))}

    def _build(self, build: Build, folder: Path) -> None:
        def announce() -> None:
            if self._builds.get(folder, (None,))[0] is build:
                for _, then in self._builds.pop(folder)[1]:
                    then(end)

        end: Environment | Error
        try:
            with closing(home.Scratch()) as scratch:
                packages = home.private(scratch.path / "draft" / "site-packages")
                end = build.install(packages)
                end.packages = str(folder / packages.name)
                with self._turn:
                    self._keep(end, packages.parent, folder)
        except Exception as error:  # Whatever it is, the jobs that wait must hear of it.
            end = Error(text.printable(str(error), 3000))
        self._call(announce)

    def _keep(self, built: Environment, draft: Path, folder: Path) -> None:
        self._make_room(built.size)
        (draft / "environment.json").write_bytes(msgspec.json.encode(built))
        if not _read(folder):  # else another worker in this home was quicker
            home.remove(folder)
            os.sync()  # A power cut must not leave a finished environment of empty files.
            draft.rename(home.private(self._root) / folder.name)

    def _make_room(self, size: int) -> None:
        """Environments may fill half of the disk limit. The longest unused go first."""
        if size > (most := self._disk // 2):
            raise Error(f"the job's packages take {text.size(size)}, over half of its --disk")
        built = self._built()
        for folder in sorted(built, key=os.path.getmtime):
            full = size + sum(each.size for each in built.values()) > most
            if full and (unused := home.lock(folder)) is not None:
                (folder / "environment.json").unlink()
                home.remove(folder)
                os.close(unused)
                del built[folder]
        self.size = size + sum(each.size for each in built.values())


def _all_requirements(spec: JobSpec) -> tuple[str, ...]:
    """A task on another Python sees none of the worker's own packages."""
    asked_for = set(map(_package, spec.requirements))
    lacking = [
        each
        for each in spec.if_lacking
        if _package(each) not in asked_for and (spec.python != PYTHON or not _has(_package(each)))
    ]
    return *spec.requirements, *lacking


def _has(package: str) -> bool:
    """One that is too old counts as lacking."""
    from importlib import metadata  # Its import is slow, and few jobs need it.

    try:
        return libraries.will_do_for_tables(package, metadata.version(package))
    except metadata.PackageNotFoundError:
        return False


def _package(requirement: str) -> str:
    return re.split(r"\W", requirement)[0].lower()


def _read(folder: Path) -> Environment | None:
    try:
        found = msgspec.json.decode((folder / "environment.json").read_bytes(), type=Environment)
    except (OSError, msgspec.DecodeError):
        return None
    return found if os.path.exists(found.python or sys.executable) else None
