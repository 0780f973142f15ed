"""A job of one record, run while there is nothing to do.

The first run of any code in a forked process is slow, for every page that it touches is copied.
"""

import os
import pickle
import sys
from collections.abc import Iterator
from functools import cache
from itertools import repeat
from types import FunctionType

import cloudpickle
from msgspec import msgpack

from zmr.caller import world
from zmr.engine.cursor import Cursor
from zmr.engine.program import HEAD, Caller, Program, ProgramPart, Step
from zmr.engine.runner import Runner
from zmr.inputs.items import Items
from zmr.protocol import limits
from zmr.protocol.model import LocalBlob, TaskId, TaskKind
from zmr.protocol.tasks import ProcessSetup, TaskOrder, framed
from zmr.store import blobs
from zmr.store.blobs import Spool


@cache
def _script() -> tuple[LocalBlob, LocalBlob]:
    def letters(word: str) -> Iterator[tuple[str, int]]:
        yield from ((letter, 1) for letter in word)

    # As a script's, so that it takes the same way as a user's function does.
    fn_map = FunctionType(letters.__code__, {"__name__": "__main__", "__file__": "job.py"})
    program = Program(steps=[Step(fn_map=fn_map, fn_reduce=lambda _, ones: sum(ones))])
    path = list(map(os.fsencode, sys.path))
    caller = Caller(
        path=path, folder=b".", environment=dict(os.environb), budget=limits.TASK_BUDGET
    )
    pickles = cloudpickle.dumps(program) + 2 * pickle.dumps([])
    interpreter = pickle.dumps(world.describe(remote=False))
    head = msgpack.encode(ProgramPart(pickles, [], interpreter=interpreter, caller=caller))
    split, _ = next(
        Items(["cars"], keyed=False).splits(1, 1, pickle.dumps, repeat(Spool(os.devnull)))
    )
    return blobs.hold([HEAD.pack(len(head)) + head]), split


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
