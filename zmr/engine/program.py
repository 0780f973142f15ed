"""A job's program, and how a task process loads it.

A program travels as one blob, and as one more each time that the inputs bring new classes.
Each is a `ProgramPart`, followed by the bytes of its files.
"""

import importlib
import os
import pickle
import site
import struct
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import msgpack

from zmr import home
from zmr.agg.base import Aggregate
from zmr.caller.values import ValueUnpickler
from zmr.caller.world import World
from zmr.data.codec import Codec
from zmr.engine.layout import FILES, MODULES
from zmr.inputs.files import FileInput
from zmr.protocol import libraries, limits
from zmr.protocol.model import Extent, LocalBlob, Wire
from zmr.store import blobs
from zmr.store.blobs import NoRoom

HEAD = struct.Struct("<Q")


@dataclass(kw_only=True)
class Step:
    """One map function with its reduce."""

    fn_map: Callable[..., Any]
    fn_reduce: Callable[[Any, Any], Any] | None
    combine: Callable[[Any, Any], Any] | None = None
    keyed: bool = False  # whether fn_map takes the key too
    batch: bool = False
    per_car: bool = False

    @property
    def aggregate(self) -> Aggregate | None:
        return self.fn_reduce if isinstance(self.fn_reduce, Aggregate) else None

    @property
    def combines(self) -> bool:
        return self.combine is not None or self.aggregate is not None


@dataclass(kw_only=True)
class Program:
    steps: list[Step]
    reader: FileInput | None = None  # of the first step; None where the inputs are items
    split_size: int | None = None
    allow: tuple[str, ...] | None = None  # see `Codec.allow`


class Caller(Wire):
    """For a local cluster, whose tasks see what the caller would."""

    path: list[bytes]
    folder: bytes
    environment: dict[bytes, bytes]
    budget: int
    arguments: list[bytes] = []


class ProgramPart(Wire):
    pickles: bytes  # see `Packer._pack`
    files: list[tuple[bytes, int, bool]]  # path, size, and whether it is executable
    variables: bytes = b""  # the pickled `Variables` of the user's modules
    interpreter: bytes = b""  # the pickled `Interpreter`, in the first part
    modules: list[str] = []  # the top-level names of those among the files
    caller: Caller | None = None
    remote: bool = False


class Loader:
    """Loads one job's program into this process."""

    def __init__(self, space: Path, packages: str, *, guest: bool) -> None:
        self._guest = guest
        self._packages = packages
        self.program: Program
        self.codec = Codec()
        self.caller: Caller | None = None
        self.world: World | None = None
        self._space = space
        self._loaded = 0

    def load(self, parts: list[LocalBlob]) -> None:
        for part in parts[self._loaded :]:
            contents, rest = _open(part.extents)
            if contents.files:
                self._unpack(contents, rest, part.blob.digest.hex())
            if not self._loaded and not self._guest:
                self._settle(contents)
            if contents.interpreter:
                interpreter = pickle.loads(contents.interpreter)
                self.world = World(interpreter, remote=contents.remote, scratch=self._space)
            assert self.world  # The first part always describes the interpreter.
            self._unpickle(contents, self.world)
            self._loaded += 1
        if self.world:
            self.world.settle()

    def _unpickle(self, contents: ProgramPart, world: World) -> None:
        if contents.variables:
            world.add(pickle.loads(contents.variables))
        unpickler = ValueUnpickler(contents.pickles, world.variables.resolve)
        self.program = unpickler.load() or self.program
        for function in unpickler.load():
            script = world.variables.script()
            vars(sys.modules["__main__"]).update(script)
            function.__globals__.update(script | function.__globals__)
        self.codec.allow = self.program.allow
        self.codec.modules.update(contents.modules)
        while more := unpickler.load():
            for own in more:
                self.codec.numbers.setdefault(id(own), len(self.codec.own))
                self.codec.own.append(own)

    def _settle(self, contents: ProgramPart) -> None:
        self.caller = caller = contents.caller
        if caller:
            sys.path[:] = map(os.fsdecode, caller.path)
            sys.argv[:] = map(os.fsdecode, caller.arguments)
            if (now := dict(os.environb)) != caller.environment:
                for name in now.keys() - caller.environment.keys():
                    del os.environb[name]
                os.environb.update(caller.environment)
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
                        _copy(rest, self._space / os.fsdecode(name), size, executable=executable)
                    mark.write_bytes(b"")
        except OSError as error:
            raise NoRoom(f"can't write to {self._space}: {error.strerror}") from None
        importlib.invalidate_caches()


def _copy(source: blobs.BlobReader, path: Path, size: int, *, executable: bool) -> None:
    home.private(path.parent)
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    with open(os.open(path, flags, 0o700 if executable else 0o600), "wb") as file:
        for start in range(0, size, limits.BLOCK):
            file.write(source.read(min(limits.BLOCK, size - start)))


def _open(extents: list[Extent]) -> tuple[ProgramPart, blobs.BlobReader]:
    reader = blobs.BlobReader(extents)
    [size] = HEAD.unpack(reader.read(HEAD.size))
    return msgpack.decode(reader.read(size), type=ProgramPart), reader
