"""A job's program, and how a task process loads it.

A program travels as one blob, and as one more each time that the inputs bring new classes.
Each is a `Parcel`, followed by the bytes of its files.
"""

import importlib
import io
import os
import pickle
import site
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec import msgpack

from zmr import home
from zmr.data import blobs
from zmr.data.blobs import Extent, Held, NoRoom
from zmr.data.codec import Codec
from zmr.inputs.files import FileInput
from zmr.protocol import limits
from zmr.protocol.work import Record
from zmr.task.layout import FILES, MODULES

HEAD = struct.Struct("<Q")


@dataclass
class Program:
    fn_map: Callable[..., Any]
    fn_reduce: Callable[[Any, Any], Any] | None
    combine: Callable[[Any, Any], Any] | None
    keyed: bool  # whether fn_map takes the key too
    batch: bool
    reader: FileInput | None  # None: the inputs are items
    split_size: int | None
    allow: tuple[str, ...] | None = None  # see `Codec.allow`


def shared_generator(module: str) -> Any:
    """This process's own generator behind `random.random` or `numpy.random.random`."""
    return importlib.import_module(module).random.__self__


class Cached:
    """Stands for an `lru_cache` function that can't be imported. It may refer to itself."""

    def __setstate__(self, state: tuple[Callable[..., Any], dict[str, Any]]) -> None:
        self._call = lru_cache(**state[1])(state[0])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)


class Caller(Record):
    """For a local cluster, whose tasks see what the caller would."""

    path: list[bytes]
    folder: bytes
    environment: dict[bytes, bytes]
    budget: int
    arguments: list[bytes] = []


class Parcel(Record):
    pickles: bytes  # the `Program` or None, the variables that it reads, then lists of classes
    files: list[tuple[bytes, int, bool]]  # path, size, and whether it is executable
    modules: list[str] = []  # the top-level names of those among the files
    caller: Caller | None = None


class Loader:
    """Loads one job's program into this process."""

    def __init__(self, space: Path, packages: str, *, guest: bool) -> None:
        self._guest = guest
        self._packages = packages
        self.program: Program
        self.codec = Codec()
        self.caller: Caller | None = None
        self._space = space
        self._loaded = 0

    def load(self, parts: list[Held]) -> None:
        for part in parts[self._loaded :]:
            parcel, rest = _open(part.extents)
            if parcel.files:
                self._unpack(parcel, rest, part.blob.digest.hex())
            if not self._loaded and not self._guest:
                self._settle(parcel)
            unpickler = pickle.Unpickler(io.BytesIO(parcel.pickles))
            self.program = unpickler.load() or self.program
            variables = unpickler.load()
            self.codec.allow = self.program.allow
            self.codec.modules.update(parcel.modules)
            while classes := unpickler.load():
                self.codec.classes += classes
            for owner, name, data in variables:
                self._restore(owner, name, self.codec.loads(data, trusted=True))
            self._loaded += 1

    def _restore(self, owner: object, name: str, value: object) -> None:
        """Give a module's or a class's variable the caller's value, unless it has it already."""
        with suppress(Exception):
            if self.codec.dumps(getattr(owner, name)) == self.codec.dumps(value):
                return
        setattr(owner, name, value)

    def _settle(self, parcel: Parcel) -> None:
        self.caller = caller = parcel.caller
        if caller:
            sys.path[:] = map(os.fsdecode, caller.path)
            sys.argv[:] = map(os.fsdecode, caller.arguments)
            if (now := dict(os.environb)) != caller.environment:
                for name in now.keys() - caller.environment.keys():
                    del os.environb[name]
                os.environb.update(caller.environment)
        if caller and not parcel.files:
            os.chdir(caller.folder)
        else:
            os.chdir(home.private(self._space / FILES))
        if self._packages:
            sys.path.insert(0, self._packages)
            site.addsitedir(self._packages)
        if not caller:
            sys.path.insert(0, str(home.private(self._space / MODULES)))
        if parcel.files:
            sys.path.append(str(self._space / FILES))

    def _unpack(self, parcel: Parcel, rest: blobs.Reader, digest: str) -> None:
        """The first of the job's processes on this worker does it for all."""
        turn = home.lock(home.private(self._space), wait=True)
        assert turn is not None
        try:
            if not (mark := self._space / digest).exists():
                for name, size, executable in parcel.files:
                    path = self._space / os.fsdecode(name)
                    home.private(path.parent)
                    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
                    with open(os.open(path, flags, 0o700 if executable else 0o600), "wb") as file:
                        for at in range(0, size, limits.BLOCK):
                            file.write(rest.read(min(limits.BLOCK, size - at)))
                mark.write_bytes(b"")
        except OSError as error:
            raise NoRoom(f"can't write to {self._space}: {error.strerror}") from None
        finally:
            os.close(turn)
        importlib.invalidate_caches()


def _open(extents: list[Extent]) -> tuple[Parcel, blobs.Reader]:
    reader = blobs.Reader(extents)
    [size] = HEAD.unpack(reader.read(HEAD.size))
    return msgpack.decode(reader.read(size), type=Parcel), reader
