"""Load a job's program into a task process."""

import importlib
import io
import os
import pickle
import site
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import msgpack

from zmr import home
from zmr.caller import environment, folders, unsent
from zmr.caller.world import World
from zmr.data.codec import Codec
from zmr.engine import program as programs
from zmr.engine.layout import FILES, MODULES
from zmr.engine.program import FORMAT, SIZE, Caller, Program, ProgramPart
from zmr.errors import Error
from zmr.protocol import libraries, limits
from zmr.protocol.model import LocalBlob
from zmr.store import blobs
from zmr.store.blobs import NoRoom

if TYPE_CHECKING:
    from zmr.engine.format_1 import Migration


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, substitute: Any) -> Any:
        return substitute


class Loader:
    def __init__(self, space: Path, packages: str, *, guest: bool) -> None:
        self._guest = guest
        self._packages = packages
        self.program: Program
        self.codec = Codec()
        self.caller: Caller | None = None
        self.world: World | None = None
        self._space = space
        self._loaded = 0
        self._stream = io.BytesIO()
        self._unpickler = _Unpickler(self._stream)  # One serves all the parts.
        self._migration: Migration | None = None

    def load(self, parts: list[LocalBlob]) -> bool:
        """True if any of them was new."""
        new = parts[self._loaded :]
        for part in new:
            rest = blobs.BlobReader(part.extents)
            contents = self._open(rest)
            if contents.files:
                self._unpack(contents, rest, part.blob.digest.hex())
            if not self._loaded:
                assert contents.interpreter
                self._settle(contents)
                self.world = World(contents.interpreter, scratch=self._space)
            self._take_in(contents)
            self._loaded += 1
        if self.world:
            self.world.settle()
        return bool(new)

    def _open(self, reader: blobs.BlobReader) -> ProgramPart:
        start = reader.read(SIZE.size)
        if not FORMAT.startswith(start):  # Format 1 began with the size.
            from zmr.engine import format_1

            self.codec.renamed = format_1.renamed
            self._migration = self._migration or format_1.Migration(self._space / MODULES)
            return self._migration.open(reader.read(*SIZE.unpack(start)))
        if start + reader.read(len(FORMAT) - len(start)) != FORMAT:
            raise Error("this job is from a later zmr; upgrade this one")
        return msgpack.decode(reader.read(*SIZE.unpack(reader.read(SIZE.size))), type=ProgramPart)

    def _take_in(self, contents: ProgramPart) -> None:
        if elsewhere := contents.elsewhere:
            environment.adopt(elsewhere.environment, elsewhere.withheld_environment)
            folders.adopt(self._space / MODULES, elsewhere.withheld_files)
        for name in contents.submodules:
            with suppress(ImportError):  # Another version of the library may lack it.
                importlib.import_module(name)
        program, own = (self._migration.unpickle if self._migration else self._unpickle)(contents)
        self.program = program or self.program
        assert self.world
        self.world.importer.withheld = set(contents.withheld_modules)
        self.codec.allow = self.program.allow
        self.codec.modules.update(contents.modules)
        for each in own:
            self.codec.numbers.setdefault(id(each), len(self.codec.own))
            self.codec.own.append(each)

    def _unpickle(self, contents: ProgramPart) -> tuple[Program | None, list[object]]:
        self._stream.__init__(contents.pickles)  # type: ignore[misc]
        self._make_calls()
        objects, own = self._unpickler.load()
        self._make_calls()
        self._stream.__init__()  # type: ignore[misc]
        program = programs.load(contents.program, objects) if contents.program else None
        if program and program.reader:  # No more parts will come, so its memo is a waste.
            del self._unpickler
        return program, own

    def _make_calls(self) -> None:
        while (label := self._unpickler.load()) is not None:
            try:
                self._unpickler.load()
            except Exception as error:
                error.add_note(unsent.cannot_be_sent(label, "loading it there raised that"))
                raise

    def _settle(self, contents: ProgramPart) -> None:
        self.caller = caller = contents.caller
        if self._guest:
            sys.path.insert(0, str(home.private(self._space / MODULES)))
            return
        if caller:
            sys.path[:] = map(os.fsdecode, caller.path)
            sys.argv[:] = map(os.fsdecode, caller.arguments)
            if (now := environment.whole()) != caller.environment:
                for name in now.keys() - caller.environment.keys():
                    del os.environb[name]
                os.environb.update(caller.environment.items() - now.items())
            if "polars" in sys.modules:  # It reads this only when it is first used.
                os.environ.update(libraries.ONE_THREAD | os.environ)
        if caller and not contents.files:
            os.chdir(caller.folder)
        else:
            os.chdir(home.private(self._space / FILES))
        if self._packages:
            sys.path.insert(0, self._packages)
            site.addsitedir(self._packages)
        if not caller:
            sys.path.insert(0, str(home.private(self._space / MODULES)))
        if contents.files:
            sys.path.append(str(self._space / FILES))

    def _unpack(self, contents: ProgramPart, rest: blobs.BlobReader, digest: str) -> None:
        """The first of the job's processes on this worker does it for all."""
        try:
            with home.locked(home.private(self._space)):
                if not (mark := self._space / digest).exists():
                    for name, size, executable in contents.files:
                        path = self._space / os.fsdecode(name)
                        if name.endswith(b"/"):
                            home.private(path)
                        else:
                            _copy(rest, path, size, executable=executable)
                    mark.write_bytes(b"")
        except OSError as error:
            raise NoRoom(f"can't write to {self._space}: {error.strerror}") from None
        importlib.invalidate_caches()


def _copy(source: blobs.BlobReader, path: Path, size: int, *, executable: bool) -> None:
    home.private(path.parent)
    path.unlink(missing_ok=True)  # An earlier part may have withheld it.
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    with open(os.open(path, flags, 0o700 if executable else 0o600), "wb") as file:
        for start in range(0, size, limits.BLOCK):
            file.write(source.read(min(limits.BLOCK, size - start)))
