"""The life of one task process: take a job, then run its tasks until the worker hangs up."""

import gc
import os
import select
import socket
import sys
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec import msgpack

from zmr.caller.logs import Forwarder
from zmr.data import memory
from zmr.engine import denials
from zmr.engine.cursor import Cursor
from zmr.engine.runner import Runner
from zmr.inputs import whole
from zmr.process import confinement
from zmr.process.warm_up import warm_up
from zmr.protocol.tasks import LENGTH, Logged, ProcessSetup, SetTime, TaskOrder, framed

T = TypeVar("T")


def _exactly(line: socket.socket, size: int) -> bytes:
    """Unbuffered, so that nothing is lost if another interpreter takes over."""
    data = b""
    while len(data) < size:
        more = line.recv(size - len(data), socket.MSG_WAITALL)
        if not more:
            os._exit(0)  # The worker has gone.
        data += more
    return data


def _receive(line: socket.socket, kind: type[T]) -> T:
    return msgpack.decode(_exactly(line, *LENGTH.unpack(_exactly(line, LENGTH.size))), type=kind)


def begin(channel: int, page: int) -> None:
    """In a process that the fork server has just forked."""
    line = socket.socket(fileno=channel)
    cursor = Cursor(page)
    forwarder = _prepare(line)
    if not select.select([line], [], [], 0.002)[0]:
        confinement.prepare()
        warm_up()
    setup = _receive(line, ProcessSetup)
    confinement.enter(setup, channel, page)
    _serve(line, cursor=cursor, setup=setup, forwarder=forwarder)


def main() -> None:
    """In the interpreter that `confinement.enter`, or a Dask worker, started."""
    channel, page, setup = sys.argv[1:]
    del sys.argv[1:]
    line = socket.socket(fileno=int(channel))
    _serve(
        line,
        cursor=Cursor(int(page)),
        setup=msgpack.decode(bytes.fromhex(setup), type=ProcessSetup),
        forwarder=_prepare(line),
    )


def _prepare(line: socket.socket) -> Forwarder:
    """All that is the same for every job, which a spare does before it has one."""
    line.set_inheritable(False)
    sys.stdout, sys.stderr = (
        open(number, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
        for number in (1, 2)
    )
    # Grouping makes millions of lists and no cycles, so the collector should seldom look.
    # Cycles that a job makes are collected when they fill the task's budget.
    gc.set_threshold(1_000_000, 50, 100)
    memory.reuse_large_buffers()
    return Forwarder(lambda text: line.sendall(framed(Logged(text))))


def _have_time_set(line: socket.socket, path: Path, nanoseconds: int) -> None:
    line.sendall(framed(SetTime(os.fsencode(path), nanoseconds)))
    _receive(line, SetTime)


def _serve(
    line: socket.socket, *, cursor: Cursor, setup: ProcessSetup, forwarder: Forwarder
) -> None:
    if setup.sandbox:
        confinement.adapt_shutil()
        whole.set_time = partial(_have_time_set, line)
    denials.current = setup
    runner = Runner(setup, cursor)
    me = os.getpid()
    streams = sys.stdout, sys.stderr  # The job may put others in their place.
    while True:
        done = runner.run(_receive(line, TaskOrder))
        if os.getpid() != me:  # the job's code forked, and let its child return
            os._exit(0)
        for stream in streams:
            if not stream.closed:
                stream.flush()
        assert forwarder.lock
        with forwarder.lock:  # A thread that the job left running may be logging.
            line.sendall(framed(done))
