"""Build, with uv, the packages and the Python that a job needs, and keep them for the next.

Wheels are only unpacked and compiled here. Nothing in them runs until a task imports it.
"""

import hashlib
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

import zmr
from zmr import home, log, text
from zmr.errors import Error
from zmr.protocol.work import REQUIREMENT, JobSpec
from zmr.spawn import PYTHON
from zmr.worker import usage

_TASKS_NEED = ["cloudpickle>=3", "msgspec>=0.19", "platformdirs", "xxhash"]
_TASKS_NEED += ['backports.zstd; python_version < "3.14"', 'psutil; sys_platform != "linux"']
_PATIENCE = 1800  # seconds for one step of a build


class Environment(msgspec.Struct):
    packages: str = ""
    python: str = ""  # empty: the worker's own
    prefix: str = ""
    size: int = 0


class Environments:
    def __init__(self, root: Path, disk: int, call: Callable[[Callable[[], object]], None]) -> None:
        """`call` runs a function on the worker's loop."""
        self._root = root
        self._disk = disk
        self._call = call
        self._waiting: dict[Path, list[Callable[[Environment | Error], None]]] = {}
        self._users: dict[str, int | None] = {}  # by job
        self._steps: set[subprocess.Popen[str]] = set()
        self._turn = threading.Lock()
        self.size = sum(found.size for found in self._built().values())

    def provide(self, job: str, spec: JobSpec, then: Callable[[Environment | Error], None]) -> None:
        """Call back at once, or when the build ends."""
        if spec.python == PYTHON and not spec.requirements:
            then(Environment())
            return
        wish = repr((spec.python, sorted(spec.requirements), PYTHON, zmr.__version__, zmr.__file__))
        folder = self._root / hashlib.sha256(wish.encode()).hexdigest()[:20]
        if (ready := _read(folder)) and os.path.exists(ready.python or sys.executable):
            if job not in self._users:
                os.utime(folder)
                self._users[job] = home.lock(folder, wait=True, shared=True)
            then(ready)
            return
        if folder not in self._waiting:
            threading.Thread(target=self._build, args=[spec, folder], daemon=True).start()
        self._waiting.setdefault(folder, []).append(
            lambda end: then(end) if isinstance(end, Error) else self.provide(job, spec, then)
        )

    def release(self, job: str) -> None:
        if (held := self._users.pop(job, None)) is not None:
            os.close(held)

    def close(self) -> None:
        for step in list(self._steps):
            step.kill()

    def _built(self) -> dict[Path, Environment]:
        return {folder: found for folder in self._root.glob("*") if (found := _read(folder))}

    def _build(self, spec: JobSpec, folder: Path) -> None:
        end: Environment | Error
        scratch = home.Scratch()
        try:
            with self._turn:
                end = self._install(spec, scratch.path / "draft", folder)
        except (Error, OSError, subprocess.SubprocessError) as error:
            end = Error(text.printable(str(error), 3000))
        finally:
            scratch.close()
        self._call(lambda: [then(end) for then in self._waiting.pop(folder)])

    def _install(self, spec: JobSpec, draft: Path, folder: Path) -> Environment:
        from uv import find_uv_bin

        if not all(re.fullmatch(REQUIREMENT, each) for each in spec.requirements):
            raise Error("a requirement may name only a package and its versions")
        log.write("info", "building an environment", python=spec.python, of=spec.requirements)
        uv = [find_uv_bin(), "--no-cache", "--no-python-downloads", "--color=never"]
        packages, wanted = home.private(draft / "site-packages"), list(spec.requirements)
        built = Environment(str(folder / packages.name))
        if spec.python != PYTHON:
            built.python, built.prefix = self._find_python(uv, spec.python, draft)
            wanted += _TASKS_NEED
        python = built.python or sys.executable
        install = ["pip", "install", "-q", "--only-binary=:all:", f"--python={python}"]
        try:
            self._run([*uv, *install, f"--target={packages}", "--", *wanted], draft)
        except Error as error:
            raise Error(f"it can't install {', '.join(wanted)} from wheels: {error}") from None
        with suppress(Error):  # a wheel may hold files that don't compile
            self._run([python, "-ISm", "compileall", "-qq", "-x/tests/", str(packages)], "/")
        built.size = usage.disk(draft)
        self._make_room(built.size)
        (draft / "environment.json").write_bytes(msgspec.json.encode(built))
        if (old := _read(folder)) is None or old.python != built.python:
            home.remove(folder)
        with suppress(OSError):  # another worker in this home was quicker
            draft.rename(home.private(self._root) / folder.name)
        if not _read(folder):
            raise Error(f"it can't write to {self._root}")
        return built

    def _find_python(self, uv: list[str], version: str, cwd: Path) -> tuple[str, str]:
        # Version managers keep theirs beside this one, and off the PATH.
        homes = Path(sys.base_prefix).parent, Path.home() / ".pyenv" / "versions"
        beside = [str(found) for parent in homes for found in parent.glob(f"{version}.*/bin")]
        path = {"PATH": os.pathsep.join([*beside, os.environ.get("PATH", "")])}
        try:
            found = self._run(
                [*uv, "python", "find", "--system", "--no-project", version], cwd, path
            )
        except Error:
            raise Error(
                f"it runs Python {PYTHON} and has no Python {version}, which the client runs; "
                f"its owner can install that, with `uv python install {version}`"
            ) from None
        ask = "import os, sys; print(os.path.realpath(sys.executable), sys.base_prefix, sep='\\n')"
        python, prefix = self._run([found, "-ISc", ask], cwd).splitlines()
        return python, prefix

    def _run(self, command: list[str], cwd: Path | str, more: dict[str, str] | None = None) -> str:
        with tempfile.TemporaryFile("w+", errors="replace") as said:
            step = subprocess.Popen(
                command,
                cwd=cwd,
                env={**os.environ, **(more or {})},
                text=True,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=said,
            )
            self._steps.add(step)
            try:
                out = step.communicate(timeout=_PATIENCE)[0]
            finally:
                step.kill()
                self._steps.discard(step)
            if step.returncode:
                said.seek(0)
                raise Error(" ".join(said.read().split()))
        return out.strip()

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


def _read(folder: Path) -> Environment | None:
    try:
        return msgspec.json.decode((folder / "environment.json").read_bytes(), type=Environment)
    except (OSError, msgspec.DecodeError):
        return None
