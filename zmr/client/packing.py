"""Pack a job's functions, all that they name, and `files=`, into its program."""

import io
import logging
import marshal
import os
import sys
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from types import FunctionType
from typing import Any

from zmr import spawn, text
from zmr.caller import classes, environment, folders, functions, modules, unsent, world
from zmr.caller.pickler import DataPickler
from zmr.caller.reach import Reach
from zmr.data.codec import Codec, job_own
from zmr.engine import program as programs
from zmr.engine.layout import FILES, MODULES
from zmr.engine.program import Caller, Elsewhere, Program, ProgramPart
from zmr.errors import InputError
from zmr.inputs import paths
from zmr.protocol import limits
from zmr.protocol.model import Extent, FileRange, LocalBlob
from zmr.store import blobs

Contents = dict[str, Path | bytes]  # of files, by their places in the job's folder on a worker

_log = logging.getLogger("zmr")


class _ProgramPickler(DataPickler):
    """One serves all of a job's parts, so that an object stays one."""

    def __init__(self, file: io.BytesIO, reach: Reach, *, remote: bool) -> None:
        super().__init__(file, remote=remote)
        self._reach = reach
        self._values = reach.values
        self._boxes: dict[int, list[type]] = {}

    def persistent_id(self, value: Any) -> object:
        return self._values.substitutes.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._values.reductions:
            return self._values.reductions[id(value)][1]
        return super().reducer_override(value)

    def for_code(self, value: Any) -> Any:
        self._reach.add(value, "the job")  # An object's own `__reduce__` may have made it just now.
        if isinstance(value, type):
            return classes.reduction(
                value,
                self._reach.classes[id(value)],
                box=self._boxes.setdefault(id(value), []),
                subclasses=self._reach.subclasses_of(value),
            )
        if type(value) is not FunctionType:
            return functions.same, (self._reach.shell_of(modules.namespace(value)),)
        if modules.are_users(value.__globals__):
            return functions.reduction(value, self._reach.shell_of(value.__globals__))
        return functions.reduction(value, sys.modules[value.__globals__["__name__"]])


class _InputPickler(DataPickler):
    """The code that the inputs hold goes with the program, and they refer to it by number."""

    def __init__(self, file: io.BytesIO, codec: Codec, *, remote: bool) -> None:
        super().__init__(file, remote=remote, makes_locks=False)
        self._codec = codec

    def reducer_override(self, value: Any) -> Any:
        return self.for_code(value) if type(value) is object else super().reducer_override(value)

    def for_code(self, value: Any) -> Any:
        return job_own, (self._codec.add_own(value),)


class Packer:
    def __init__(self, *, remote: bool, send: tuple[str, ...] = ()) -> None:
        self.remote = remote
        self.codec = Codec()
        self.reach = Reach(remote=remote)
        self._send = send
        self._stream = io.BytesIO()
        self._pickler = _ProgramPickler(self._stream, self.reach, remote=remote)
        self._packed_own = 0  # how many of the codec's
        self._packed_files: Contents = {}

    def program(self, program: Program, files: tuple[str, ...]) -> LocalBlob:
        self.codec.allow = program.allow
        self.codec.may_import = False
        for step in program.steps:
            for name, function in step.functions.items():
                self.reach.add(function, name)
        for name in self._send:
            self._add_named(name)
        objects: list[Any] = []
        stored = programs.store(program, objects)
        for each in objects:
            self.reach.add(each, "the reader")
        part, contents = self._part(objects)
        part.program = stored
        tops = sorted({name.partition(".")[0] for name in self.reach.libraries.names})
        libraries = [*tops, "numpy"] if self.remote else []
        part.interpreter = world.describe(remote=self.remote, libraries=libraries)
        part.caller = None if self.remote else _caller()
        attachments = _attachments(files)
        self._log_what_is_sent(part, attachments | contents)
        return _with_files(part, attachments | contents)

    def refuse_zmrs_internals(self) -> None:
        """For a job that is stored, and must outlast any change to them."""
        inner = [name for name in self.reach.libraries.names if name.startswith("zmr.")]
        if private := [
            name for name in inner if name.split(".")[1] not in sys.modules["zmr"].__all__
        ]:
            raise ValueError(
                f"a detached job can use only the names that zmr's manual gives, not {min(private)}"
            )

    def dumps(self, value: object) -> bytes:
        """Pickle some of the inputs. Call `supplement` before they are sent."""
        _InputPickler(file := io.BytesIO(), self.codec, remote=self.remote).dump(value)
        return file.getvalue()

    def supplement(self) -> list[LocalBlob]:
        """The code that the inputs have brought since the last call, with all that it names."""
        if self._packed_own == len(self.codec.own):
            return []
        for own in self.codec.own[self._packed_own :]:
            self.reach.add(own, "an item of the inputs")
        part, contents = self._part([])
        self._log_what_is_sent(part, contents)
        return [_with_files(part, contents)]

    def _add_named(self, name: str) -> None:
        """For an entry of `send=`."""
        if name.startswith("$") or ("/" not in name and self.reach.add_named(name)):
            return
        top = modules.users_file(name.partition("/")[0]) if "/" in name else None
        roots = [modules.import_root(name.partition("/")[0], top)] if top else folders.roots()
        root = next((each for each in sorted(roots) if Path(each, name).exists()), None)
        if not root or os.path.isabs(name) or ".." in Path(name).parts:
            raise ValueError(
                f"send= has {name!r}, which is none of your modules, their variables or their "
                'files. It takes names such as "config.LIMIT", "mypackage/tables" and "$REGION"'
            )
        self.reach.values.folders.add(os.path.join(root, name), root=root, whole=True)
        for source in [Path(root, name), *Path(root, name).rglob("*.py")]:
            if source.suffix == ".py":  # It is then sent as any module is, with all its variables.
                module = ".".join(source.relative_to(root).with_suffix("").parts)
                self.reach.add_named(module.removesuffix(".__init__"))

    def _part(self, objects: list[Any]) -> tuple[ProgramPart, Contents]:
        reach = self.reach
        reach.settle()
        self.codec.modules.update(name.partition(".")[0] for name in reach.modules)
        part = ProgramPart(
            pickles=self._pickles(objects),
            modules=sorted(self.codec.modules),
            withheld_modules=sorted(modules.loaded().keys() - reach.modules),
            submodules=reach.libraries.submodules,
        )
        if not self.remote:
            return part, {}
        chosen = self._files_of_modules()
        variables = environment.named_in(
            [*reach.mentions.strings, *reach.mentions.keys, *(n for n in self._send if n[0] == "$")]
        )
        part.elsewhere = Elsewhere(
            environment={
                os.fsencode(name): os.fsencode(os.environ[name]) for name in sorted(variables)
            },
            withheld_environment=sorted(map(os.fsencode, environment.withheld(variables))),
            withheld_files=[os.fsencode(name) for name, each in chosen.items() if each is None],
        )
        self._refuse_secrets(chosen, variables=variables)
        contents = {
            f"{MODULES}/{name}": b"" if name.endswith("/") else each
            for name, each in chosen.items()
            if each
        }
        news = {
            name: each for name, each in contents.items() if self._packed_files.get(name) != each
        }
        self._packed_files |= news
        return part, news

    def _pickles(self, objects: list[Any]) -> bytes:
        """The calls that set the variables; the objects and `Codec.own`; and any further calls."""
        self._dump_calls()
        for own in self.reach.own:
            self.codec.add_own(own)
        self._pickler.dump((objects, self.codec.own[self._packed_own :]))
        self._packed_own = len(self.codec.own)
        self._dump_calls()
        pickles = self._stream.getvalue()
        self._stream.seek(0)
        self._stream.truncate()
        return pickles

    def _dump_calls(self) -> None:
        calls = self.reach.calls
        self.reach.calls = []
        for label, call in calls:
            self._pickler.dump(label)
            try:
                self._pickler.dump(call)
            except Exception as error:
                raise TypeError(unsent.cannot_be_sent(label, str(error))) from None
        self._pickler.dump(None)

    def _files_of_modules(self) -> dict[str, Path | bytes | None]:
        chosen: dict[str, Path | bytes | None] = {}
        chosen |= self.reach.values.folders.choose(self.reach.mentions.file_names())
        for name, path in self.reach.late.items():
            relative = os.path.relpath(path, modules.import_root(name, path))
            if code := self.reach.late_code.get(name):
                chosen.pop(relative, None)  # Python would prefer it to the compiled file.
                chosen[relative + "c"] = MAGIC_NUMBER + bytes(12) + marshal.dumps(code)
            elif os.path.isfile(path):
                chosen[relative] = Path(path)
        return chosen

    def _refuse_secrets(
        self, files: dict[str, Path | bytes | None], *, variables: set[str]
    ) -> None:
        search = self.reach.values.search
        assert search
        for name, path in files.items():
            if isinstance(path, Path) and path.is_file():
                with path.open("rb") as file:
                    search.look(file.read(64 * limits.MB), where=name)
        for name in variables:
            search.look(os.fsencode(os.environ[name]), where=f"${name}")
        search.check(variables=variables, send=self._send)

    def _log_what_is_sent(self, part: ProgramPart, contents: Contents) -> None:
        if _log.isEnabledFor(logging.DEBUG):
            variables = part.elsewhere.environment if part.elsewhere else ()
            files = (name for name, each in contents.items() if each)
            names = [*sorted(self.reach.sent), *(f"${os.fsdecode(name)}" for name in variables)]
            names += [name.partition("/")[2] for name in files]
            _log.debug("the job sends its functions and: %s", ", ".join(names) or "nothing else")


def _with_files(part: ProgramPart, files: Contents) -> LocalBlob:
    contents: list[Extent] = []
    total = len(part.pickles)
    for name, source in files.items():
        size = len(source) if isinstance(source, bytes) else source.stat().st_size
        if (total := total + size) > limits.MAX_PROGRAM:
            break
        if isinstance(source, bytes):
            contents.append(source)
        else:
            # What is small is read now, so that it may be edited while the job runs.
            small = size < limits.MB and total < 32 * limits.MB
            stretch = FileRange(os.fsencode(source), 0, size)
            contents.append(blobs.read(stretch, 0, size) if small else stretch)
        is_executable = isinstance(source, Path) and os.access(source, os.X_OK)
        part.files.append((os.fsencode(name), size, is_executable))
    if total > limits.MAX_PROGRAM:
        raise ValueError(
            f"the functions, their variables and files= pass the limit of "
            f"{text.size(limits.MAX_PROGRAM)}; give large data as the inputs"
        )
    return blobs.hold([part.head(), *contents])


def _caller() -> Caller:
    path, arguments = (list(map(os.fsencode, each)) for each in (spawn.import_path(), sys.argv))
    return Caller(
        path=path,
        folder=os.getcwdb(),
        environment=environment.whole(),
        budget=limits.TASK_BUDGET,
        arguments=arguments,
    )


def _attachments(patterns: tuple[str, ...]) -> Contents:
    """Each file goes by its own name, and each folder by its name with all that is in it."""
    found: Contents = {}
    for pattern in patterns:
        if not (names := paths.find(pattern, os.getcwd())):
            raise InputError(f"files= names {pattern!r}, which matches no file")
        folder = Path(os.path.abspath(os.path.expanduser(pattern)))
        for path in (Path(os.path.abspath(name)) for name in names):
            name = path.relative_to(folder.parent) if folder.is_dir() else path.name
            if found.setdefault(f"{FILES}/{name}", path) != path:
                raise ValueError(f"files= has two files named {str(name)!r}")
    return found
