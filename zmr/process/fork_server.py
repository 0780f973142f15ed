"""A parent of task processes: with no keys, no ZeroMQ socket, and nothing of any job's.

The worker sends a request with four descriptors: the new process's channel, its cursor, and its
two outputs. The server answers when the process has ended. If the worker goes, all of them do.
"""

import gc
import importlib
import os
import select
import signal
import socket
import sys
import traceback
import warnings
from contextlib import suppress

from zmr.process import task_process
from zmr.process.warm_up import warm_up
from zmr.protocol.tasks import NOTE, ForkNote

_LULL = 0.1  # seconds with no request, after which there is time to load more
_CAUGHT = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)  # but not by its tasks


def _become_task(descriptors: list[int]) -> None:
    channel, page, out, err = descriptors
    try:
        os.setsid()
        signal.set_wakeup_fd(-1)
        for number in _CAUGHT:
            signal.signal(number, signal.SIG_DFL)
        os.dup2(out, 1)
        os.dup2(err, 2)
        low, high = sorted((channel, page))
        for first, last in ((3, low), (low + 1, high), (high + 1, 1024)):
            os.closerange(first, last)
        if random := sys.modules.get("numpy.random"):
            random.seed()  # Otherwise every process would draw the same numbers.
        task_process.begin(channel, page)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _kill(pid: int) -> None:
    for kill in (os.killpg, os.kill):  # it may not yet lead its own group
        with suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)


def _preload(names: list[str]) -> None:
    """Once, before any fork. A task that needs one which fails imports it again, and says why."""
    gc.disable()
    if "polars" in names:
        names = [*names, "zmr.inputs.tables.reader"]
    for name in names:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            importlib.import_module(name)
    gc.enable()


def main() -> None:
    line = socket.socket(fileno=int(sys.argv.pop()))
    wake, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    for number in _CAUGHT:
        signal.signal(number, lambda *_: None)
    _preload(sys.argv[1:])
    warm_up()
    gc.freeze()
    children: dict[int, int] = {}  # pid to number
    lull: float | None = _LULL
    with suppress(ConnectionError):
        while True:
            ready = select.select([line.fileno(), wake], [], [], lull)[0]
            if not ready:
                # It is large, so neither each job's processes nor a first job should wait for it.
                importlib.import_module("zmr.inputs.csv.reader")
                gc.freeze()
                lull = None
            if wake in ready:
                os.read(wake, 4096)
                while children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                    with suppress(ProcessLookupError, PermissionError):
                        os.killpg(ended[0], signal.SIGKILL)  # whatever it left running
                    status = os.waitstatus_to_exitcode(ended[1])
                    line.sendall(NOTE.pack(ForkNote.ENDED, children.pop(ended[0]), status))
            if line.fileno() in ready:
                note, descriptors, _, _ = socket.recv_fds(line, NOTE.size, 4)
                if not note:
                    break
                what, number, _ = NOTE.unpack(note)
                if what == ForkNote.START:
                    if not (pid := os.fork()):
                        _become_task(descriptors)
                    children[pid] = number
                    line.sendall(NOTE.pack(ForkNote.STARTED, number, pid))
                else:
                    for pid in [pid for pid in children if children[pid] == number]:
                        _kill(pid)
                for descriptor in descriptors:
                    os.close(descriptor)
    for pid in children:
        _kill(pid)
        os.waitpid(pid, 0)
    os._exit(0)
