"""Build, with uv, the packages and the Python that a job needs.

Wheels are only unpacked and compiled here. Nothing in them runs until a task imports it.
"""

import os
import re
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import msgspec

from zmr import log
from zmr.errors import Error
from zmr.process import usage
from zmr.protocol.model import REQUIREMENT, JobSpec
from zmr.spawn import PYTHON

_TASKS_NEED = ["cloudpickle>=3", "msgspec>=0.20", "platformdirs", "xxhash"]
_TASKS_NEED += ['backports.zstd; python_version < "3.14"', 'psutil; sys_platform != "linux"']
_PATIENCE = 1800  # seconds for one step of a build


class Environment(msgspec.Struct):
    packages: str = ""
    python: str = ""  # empty: the worker's own
    prefix: str = ""
    size: int = 0


class Build:
    def __init__(self, spec: JobSpec) -> None:
        self._spec = spec
        self._step: subprocess.Popen[str] | None = None
        self._stopped = False
        self._lock = threading.Lock()

    def stop(self) -> None:
        """From any thread."""
        with self._lock:
            self._stopped = True
            if self._step:
                self._step.kill()

    def install(self, packages: Path) -> Environment:
        from uv import find_uv_bin

        spec = self._spec
        built = Environment()
        cwd = packages.parent
        if not all(re.fullmatch(REQUIREMENT, each) for each in spec.requirements):
            raise Error("a requirement may name only a package and its versions")
        log.write("info", "building an environment", python=spec.python, of=spec.requirements)
        uv = [find_uv_bin(), "--no-cache", "--no-python-downloads", "--color=never"]
        wanted = list(spec.requirements)
        if spec.python != PYTHON:
            built.python, built.prefix = self._find_python(uv, spec.python, cwd)
            wanted += _TASKS_NEED
        python = built.python or sys.executable
        install = ["pip", "install", "-q", "--only-binary=:all:", f"--python={python}"]
        try:
            self._run([*uv, *install, f"--target={packages}", "--", *wanted], cwd)
        except Error as error:
            raise Error(f"it can't install {', '.join(wanted)} from wheels: {error}") from None
        with suppress(Error):  # a wheel may hold files that don't compile
            self._run([python, "-ISm", "compileall", "-qq", "-x/tests/", str(packages)], cwd)
        built.size = usage.disk(packages)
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

    def _run(self, command: list[str], cwd: Path, more: dict[str, str] | None = None) -> str:
        with self._lock:
            if self._stopped:
                raise Error("the build was stopped")
            self._step = step = subprocess.Popen(
                command,
                cwd=cwd,
                env={**os.environ, "TMPDIR": str(cwd), **(more or {})},
                errors="replace",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        with step:
            try:
                out, said = step.communicate(timeout=_PATIENCE)
            finally:
                step.kill()
        if step.returncode:
            raise Error(" ".join(said.split()))
        return out.strip()
