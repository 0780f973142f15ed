"""Pack a job's functions, the user's modules that they need, and `files=`, into its program."""

import dis
import io
import os
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType
from typing import Any

from msgspec import msgpack

from zmr import spawn, text
from zmr.caller import modules, world
from zmr.caller.pickler import CodePickler, found_by_name
from zmr.caller.reach import Reach
from zmr.caller.sending import VariablePacker
from zmr.caller.values import Entry, How
from zmr.client.culprit import culprit
from zmr.data.codec import Codec, job_own
from zmr.engine.layout import FILES, MODULES
from zmr.engine.program import HEAD, Caller, Program, ProgramPart
from zmr.errors import InputError
from zmr.inputs import paths
from zmr.protocol import limits
from zmr.protocol.model import Extent, FileRange, LocalBlob
from zmr.store import blobs


class _ProgramPickler(CodePickler):
    """An object that is also a module's variable travels with those, so that it stays one."""

    def __init__(self, file: io.BytesIO, packer: "Packer") -> None:
        super().__init__(file, remote=packer.remote, vet=packer.vet)
        self.needs: set[int] = set()
        self.markers: list[object] = []
        self._references = packer.variables.references

    def persistent_id(self, value: Any) -> Entry | None:
        if type(value) is object:
            self.markers.append(value)
        entry = self._references.get(id(value))
        if entry is None or entry[0] is not How.NUMBERED:
            return None
        if type(value) is FunctionType and not found_by_name(value):
            return None  # A copy works without its module, which a task may be unable to import.
        self.needs.add(entry[1])
        return int(How.NUMBERED), entry[1]


class _InputPickler(CodePickler):
    def __init__(self, file: io.BytesIO, packer: "Packer") -> None:
        super().__init__(file, remote=packer.remote, vet=packer.vet)
        self._codec = packer.codec

    def reducer_override(self, value: Any) -> Any:
        if id(value) not in self._codec.numbers and type(value) is not object:
            reduced = super().reducer_override(value)
            if not (self.classes and self.classes.pop() is value):
                return reduced
        return job_own, (self._codec.add_own(value),)


class Packer:
    def __init__(self, *, remote: bool, ship: bool) -> None:
        """`ship`: send the files of the user's modules too."""
        self.remote = remote
        self.codec = Codec()
        self.vet = modules.new_vet()
        self._reach = Reach()
        self.variables = VariablePacker(remote=remote, reach=self._reach, vet=self.vet)
        self._ship = ship
        self._looked_for: set[str] = set()  # top-level names, to ship if they are the user's
        self._packed_own = 0  # how many of the codec's
        self._packed_reach = 0

    def program(self, program: Program, files: tuple[str, ...]) -> LocalBlob:
        self.codec.allow = program.allow
        self.codec.may_import = False
        try:
            part, shipped = self._pack(program)
        except Exception as error:
            raise TypeError(culprit(program, error)) from None
        libraries = [*self._reach.top_level, "numpy"] if self.remote else []
        part.interpreter = pickle.dumps(world.describe(remote=self.remote, libraries=libraries))
        part.caller = None if self.remote else _caller()
        return self._with_files(part, _attachments(files) | shipped)

    @property
    def held_modules(self) -> set[str]:
        """Those that a task imports as it loads what has been packed."""
        return self._reach.held

    def dumps(self, value: object) -> bytes:
        """Pickle some of the inputs. Call `supplement` before they are sent."""
        pickler = _InputPickler(file := io.BytesIO(), self)
        pickler.dump(value)
        self._reach.add(pickler.reach)
        return file.getvalue()

    def supplement(self) -> list[LocalBlob]:
        """The classes and modules that the inputs have brought since the last call."""
        if not self._has_news():
            return []
        own_before = self._packed_own
        part, shipped = self._pack(None)
        is_news = shipped or part.variables or self._packed_own > own_before
        return [self._with_files(part, shipped)] if is_news else []

    def _pack(self, program: Program | None) -> tuple[ProgramPart, dict[str, Path]]:
        """The program, then the functions that need the script's variables, then `Codec.own`.

        Each of a variable, a class and a module's file may lead to more of the others.
        """
        pickler = _ProgramPickler(file := io.BytesIO(), self)
        pickler.dump(program)
        readers = list(filter(_looks_up_the_script, pickler.functions))
        if program and readers and self.variables.include_script():
            return self._pack(program)
        pickler.dump(readers)
        while self._follow(pickler):
            if new := self.codec.own[self._packed_own :]:
                self._packed_own += len(new)
                pickler.dump(new)
        pickler.dump([])
        shipped = dict(self._files_to_ship()) if self._ship else {}
        variables = self.variables.collect(self._importable)
        packed = pickle.dumps(variables, 5) if any(variables) else b""
        return ProgramPart(pickles=file.getvalue(), variables=packed, files=[]), shipped

    def _follow(self, pickler: _ProgramPickler) -> bool:
        """Take in what has been pickled so far. True means that this has led to more."""
        self._reach.add(pickler.reach)
        self._packed_reach = len(self._reach)
        while pickler.needs:
            self.variables.pack(pickler.needs.pop())
        self.variables.follow()
        for own in [*pickler.classes, *pickler.markers, *self.variables.own]:
            self.codec.add_own(own)
        return self._has_news()

    def _has_news(self) -> bool:
        return (self._packed_own, self._packed_reach) != (len(self.codec.own), len(self._reach))

    def _importable(self, module: str) -> bool:
        return not self._ship or module.partition(".")[0] in self.codec.modules

    def _files_to_ship(self) -> Iterator[tuple[str, Path]]:
        names = list(self._reach.top_level)
        for name in names:  # Each file's imports add more.
            spec = None if name in self._looked_for else modules.users_own(name)
            self._looked_for.add(name)
            if spec is None:
                continue
            for relative, path in modules.files(spec):
                self.codec.modules.add(name)
                yield f"{MODULES}/{relative}", path
                if path.suffix == ".py":
                    names += sorted(modules.imported_by_source(path.read_bytes()))

    def _with_files(self, part: ProgramPart, files: dict[str, Path]) -> LocalBlob:
        contents: list[Extent] = []
        total = len(part.pickles) + len(part.variables)
        for name, path in files.items():
            size = path.stat().st_size
            if (total := total + size) > limits.MAX_PROGRAM:
                break
            # What is small is read now, so that it may be edited while the job runs.
            small = size < limits.MB and total < 32 * limits.MB
            stretch = FileRange(os.fsencode(path), 0, size)
            contents.append(blobs.read(stretch, 0, size) if small else stretch)
            part.files.append((os.fsencode(name), size, os.access(path, os.X_OK)))
        if total > limits.MAX_PROGRAM:
            raise ValueError(
                f"the functions, their modules and files= pass the limit of "
                f"{text.size(limits.MAX_PROGRAM)}; give large data as the inputs"
            )
        part.modules = sorted(self.codec.modules)
        part.remote = self.remote
        head = msgpack.encode(part)
        return blobs.hold([HEAD.pack(len(head)) + head, *contents])


def _looks_up_the_script(function: FunctionType) -> bool:
    """Whether one of the script's functions may read a variable that its code doesn't name."""
    if function.__globals__.get("__name__") != "__main__":
        return False
    names = modules.names_in(function.__code__)
    if "__main__" in names or {"sys", "modules"} <= names:
        return True
    if names.isdisjoint(("globals", "eval", "exec")):
        return False
    steps = (
        step for code in modules.nested(function.__code__) for step in dis.get_instructions(code)
    )
    return any(s.opname == "LOAD_GLOBAL" and s.argval in ("globals", "eval", "exec") for s in steps)


def _caller() -> Caller:
    path, arguments = (list(map(os.fsencode, each)) for each in (spawn.import_path(), sys.argv))
    return Caller(
        path=path,
        folder=os.getcwdb(),
        environment=dict(os.environb),
        budget=limits.TASK_BUDGET,
        arguments=arguments,
    )


def _attachments(patterns: tuple[str, ...]) -> dict[str, Path]:
    """Each file goes by its own name, and each folder by its name with all that is in it."""
    found: dict[str, Path] = {}
    for pattern in patterns:
        if not (names := paths.find(pattern, os.getcwd())):
            raise InputError(f"files= names {pattern!r}, which matches no file")
        folder = Path(os.path.abspath(os.path.expanduser(pattern)))
        for path in (Path(os.path.abspath(name)) for name in names):
            name = path.relative_to(folder.parent) if folder.is_dir() else path.name
            if found.setdefault(f"{FILES}/{name}", path) != path:
                raise ValueError(f"files= has two files named {str(name)!r}")
    return found
