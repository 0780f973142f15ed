"""The life of one task process: take a job, then run its tasks until the worker hangs up."""

import gc
import os
import select
import socket
import sys
from typing import IO, TypeVar

from msgspec import msgpack

from zmr.task.cursor import Cursor
from zmr.task.rehearsal import rehearse
from zmr.task.runner import Runner
from zmr.task.work import LENGTH, Setup, Work, framed

T = TypeVar("T")


def _receive(stream: IO[bytes], kind: type[T]) -> T:
    if not (head := stream.read(LENGTH.size)):
        os._exit(0)
    return msgpack.decode(stream.read(*LENGTH.unpack(head)), type=kind)


def serve(channel: int, page: int) -> None:
    line = socket.socket(fileno=channel)
    stream = line.makefile("rb")
    cursor = Cursor(page)
    if not select.select([line], [], [], 0.002)[0]:
        rehearse()
    runner = Runner(_receive(stream, Setup), cursor)
    # Grouping makes millions of lists and no cycles, so the collector should seldom look.
    gc.set_threshold(100_000, 50, 100)
    me = os.getpid()
    while True:
        done = runner.run(_receive(stream, Work))
        if os.getpid() != me:  # the job's code forked, and let its child return
            os._exit(0)
        for printed in (sys.stdout, sys.stderr):
            if not printed.closed:
                printed.flush()
        line.sendall(framed(done))
