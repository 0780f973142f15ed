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
from zmr.data import blobs
from zmr.data.blobs import Held, Spool
from zmr.inputs.items import Items
from zmr.protocol import limits
from zmr.protocol.work import Kind, TaskId
from zmr.task.cursor import Cursor
from zmr.task.program import HEAD, Caller, Parcel, Program
from zmr.task.runner import Runner
from zmr.task.work import Setup, Work, framed


@cache
def _script() -> tuple[Held, Held]:
    def letters(word: str) -> Iterator[tuple[str, int]]:
        yield from ((letter, 1) for letter in word)

    # As a script's, so that it takes the same way as a user's function does.
    fn_map = FunctionType(letters.__code__, {"__name__": "__main__", "__file__": "job.py"})
    program = Program(fn_map, lambda _, ones: sum(ones), None, False, False, None, None)
    path = list(map(os.fsencode, sys.path))
    caller = Caller(path, b".", dict(os.environb), limits.TASK_BUDGET)
    pickles = cloudpickle.dumps(program) + 2 * pickle.dumps([])
    interpreter = pickle.dumps(world.describe(remote=False))
    parcel = msgpack.encode(Parcel(pickles, [], interpreter=interpreter, caller=caller))
    split, _ = next(Items(["cars"], False).splits(1, 1, pickle.dumps, repeat(Spool(os.devnull))))
    return blobs.hold([HEAD.pack(len(parcel)) + parcel]), split


def rehearse() -> None:
    setup = Setup(b"/", "", 1, {}, limits.TASK_BUDGET)
    runner = Runner(msgpack.decode(msgpack.encode(setup), type=Setup), Cursor())
    program, *inputs = _script()
    for kind in (Kind.MAP, Kind.REDUCE):
        work = Work(0, TaskId(kind, 0), [program], inputs, 2)
        framed(done := runner.run(msgpack.decode(msgpack.encode(work), type=Work)))
        inputs = done.outputs
    runner.close()
