"""A job of one record, run while there is nothing to do.

The first run of any code in a forked process is slow, for every page that it touches is copied.
"""

import io
import os
import pickle
import sys
from collections.abc import Iterator
from functools import cache
from itertools import repeat
from typing import Any

from msgspec import msgpack

from zmr.caller import functions, world
from zmr.engine import program as programs
from zmr.engine.cursor import Cursor
from zmr.engine.program import Caller, Program, ProgramPart, Step
from zmr.engine.runner import Runner
from zmr.inputs.items import Items
from zmr.protocol import limits
from zmr.protocol.model import LocalBlob, TaskId, TaskKind
from zmr.protocol.tasks import ProcessSetup, TaskOrder, framed
from zmr.stable import Call
from zmr.store import blobs
from zmr.store.blobs import Spool


@cache
def _script() -> tuple[LocalBlob, LocalBlob]:
    def letters(word: str) -> Iterator[tuple[str, int]]:
        yield from ((letter, 1) for letter in word)

    step = Step(fn_map=letters, fn_reduce=lambda _, ones: sum(ones))
    program = programs.store(Program(steps=[step]), objects := list[Any]())
    # As a script's, so that they take the same way as a user's functions do.
    script = Call(functions.shell, "__main__", "job.py", None, {"unused": False}, {}, False)
    reductions = (functions.reduction(each, script)[:2] for each in objects if each)
    copies = [*(Call(make, *arguments) for make, arguments in reductions), None]
    pickler = pickle.Pickler(pickles := io.BytesIO())
    for each in (None, (copies, ()), None):
        pickler.dump(each)
    path = list(map(os.fsencode, sys.path))
    part = ProgramPart(
        program=program,
        interpreter=world.describe(remote=False),
        pickles=pickles.getvalue(),
        caller=Caller(
            path=path, folder=b".", environment=dict(os.environb), budget=limits.TASK_BUDGET
        ),
    )
    split, _ = next(
        Items(["cars"], keyed=False).splits(1, 1, pickle.dumps, repeat(Spool(os.devnull)))
    )
    return blobs.hold([part.head()]), split


def warm_up() -> None:
    setup = ProcessSetup(folder=b"/")
    runner = Runner(msgpack.decode(msgpack.encode(setup), type=ProcessSetup), Cursor())
    program, *inputs = _script()
    for kind in (TaskKind.MAP, TaskKind.REDUCE):
        work = TaskOrder(
            attempt=0, task=TaskId(kind, 0), program=[program], inputs=inputs, partitions=2
        )
        framed(done := runner.run(msgpack.decode(msgpack.encode(work), type=TaskOrder)))
        inputs = done.outputs
    runner.close()
