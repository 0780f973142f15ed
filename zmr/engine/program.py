"""A job's program, and the form in which it travels and is stored.

A program is one blob, and one more each time that the inputs bring new code. Each is `FORMAT`, the
size of a `ProgramPart`, that part, and then the bytes of its files. Only the user's own objects are
pickled, and `zmr.stable` has the names that those pickles call. A struct here may gain a field with
a default. Any other change needs a new format, and a migration such as `format_1`.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec import Struct, msgpack

from zmr import stable
from zmr.agg.base import Aggregate
from zmr.caller.world import Interpreter
from zmr.inputs.files import FileInput
from zmr.stored import aggregates, readers
from zmr.stored.aggregates import StoredAggregate
from zmr.stored.readers import StoredReader

FORMAT = b"zmr program %d\n" % stable.FORMAT
SIZE = struct.Struct("<Q")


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

    @property
    def functions(self) -> dict[str, Any]:
        return {"fn_map": self.fn_map, "fn_reduce": self.fn_reduce, "combine": self.combine}


@dataclass(kw_only=True)
class Program:
    steps: list[Step]
    reader: FileInput | None = None  # of the first step; None where the inputs are items
    split_size: int | None = None
    allow: tuple[str, ...] | None = None  # see `Codec.allow`


class StoredStep(Struct, kw_only=True):
    functions: dict[str, StoredAggregate | int]  # A number is a place among the pickled objects.
    keyed: bool
    batch: bool
    per_car: bool


class StoredProgram(Struct, kw_only=True):
    steps: list[StoredStep]
    reader: StoredReader | None
    split_size: int | None
    allow: tuple[str, ...] | None


class Caller(Struct, kw_only=True):
    """For a local cluster, whose tasks see what the caller would."""

    path: list[bytes]
    folder: bytes
    environment: dict[bytes, bytes]
    budget: int
    arguments: list[bytes] = []


class Elsewhere(Struct, kw_only=True):
    """For other machines. What is withheld is there by name only."""

    environment: dict[bytes, bytes] = {}
    withheld_environment: list[bytes] = []
    withheld_files: list[bytes] = []


class ProgramPart(Struct, kw_only=True):
    # These two are only in the first part.
    program: StoredProgram | None = None
    interpreter: Interpreter | None = None

    pickles: bytes  # See `Packer._pickles`. They may refer to objects in those of earlier parts.
    files: list[tuple[bytes, int, bool]] = []  # path, size, and whether it is executable
    modules: list[str] = []  # the top-level names of the user's
    withheld_modules: list[str] = []
    submodules: list[str] = []  # of libraries, to import
    caller: Caller | None = None
    elsewhere: Elsewhere | None = None

    def head(self) -> bytes:
        encoded = msgpack.encode(self)
        return FORMAT + SIZE.pack(len(encoded)) + encoded


def store(program: Program, objects: list[Any]) -> StoredProgram:
    """Whatever is the user's own is added to the `objects`, which are pickled."""

    def stored(function: object) -> StoredAggregate | int:
        if aggregates.is_zmrs(function):
            return aggregates.store(function, objects)
        objects.append(function)
        return len(objects) - 1

    steps = [
        StoredStep(
            functions={name: stored(function) for name, function in step.functions.items()},
            keyed=step.keyed,
            batch=step.batch,
            per_car=step.per_car,
        )
        for step in program.steps
    ]
    reader = readers.store(program.reader, objects) if program.reader else None
    return StoredProgram(
        steps=steps, reader=reader, split_size=program.split_size, allow=program.allow
    )


def load(stored: StoredProgram, objects: list[Any]) -> Program:
    def loaded(function: StoredAggregate | int) -> Any:
        return (
            objects[function] if isinstance(function, int) else aggregates.load(function, objects)
        )

    steps = [
        Step(
            **{name: loaded(function) for name, function in step.functions.items()},
            keyed=step.keyed,
            batch=step.batch,
            per_car=step.per_car,
        )
        for step in stored.steps
    ]
    reader = readers.load(stored.reader, objects) if stored.reader else None
    return Program(steps=steps, reader=reader, split_size=stored.split_size, allow=stored.allow)
