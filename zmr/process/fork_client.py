"""The worker's end of the fork server, which forks and reaps the task processes."""

import os
import socket
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress

from zmr import spawn
from zmr.net.loop import Loop
from zmr.process.settings import Settings
from zmr.protocol.libraries import ONE_THREAD, SETTINGS
from zmr.protocol.tasks import NOTE, ForkNote


def _bare_environment() -> dict[str, str]:
    """Of the worker's own, only what says where programs are, and how they should run."""
    kept = ("PATH", "LD_LIBRARY_PATH", "TZ", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    return {
        **{name: os.environ[name] for name in kept if name in os.environ},
        **dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"], "1"),  # a slot is one core
        **ONE_THREAD,
        "LANG": "C.UTF-8",
        # The list of the owner's users is private, so libraries get a name from here.
        **dict.fromkeys(["USER", "LOGNAME"], "zmr"),
        "TAR_OPTIONS": "--touch --no-same-owner --no-same-permissions",  # It can't set those.
        "JOBLIB_MULTIPROCESSING": "0",  # Its pools can't start, and it would warn of that.
    }


class ForkServer:
    def __init__(
        self,
        loop: Loop,
        settings: Settings,
        *,
        libraries: Sequence[str],
        library_settings: dict[str, str],
        on_note: Callable[[ForkNote, int, int], None],
        on_death: Callable[[], None],
    ) -> None:
        self._loop = loop
        self._on_note = on_note
        self._on_death = on_death
        self._line, theirs = socket.socketpair()
        environment = _bare_environment() if settings.sandbox else dict(os.environ)
        if libraries and not settings.sandbox:
            environment = {n: v for n, v in environment.items() if not n.startswith(SETTINGS)}
            environment |= ONE_THREAD | library_settings
        preloaded = list(libraries)
        if settings.owners_limits:
            preloaded += ["psutil", "zoneinfo"]
        if settings.sandbox:
            preloaded += ["zmr.process.sandbox.confine", "zmr.process.sandbox.syscalls"]
        with theirs:
            self._process = subprocess.Popen(
                spawn.command("zmr.process.fork_server", *preloaded, theirs.fileno()),
                pass_fds=[theirs.fileno()],
                env=environment,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        loop.watch(self._line.fileno(), self._receive)

    def fork(self, number: int, descriptors: list[int]) -> None:
        with suppress(ConnectionError):
            socket.send_fds(self._line, [NOTE.pack(ForkNote.START, number, 0)], descriptors)

    def kill(self, number: int) -> None:
        with suppress(ConnectionError):
            self._line.sendall(NOTE.pack(ForkNote.KILL, number, 0))

    def close(self, *, has_processes: bool = True) -> None:
        """Ends every task process, and waits for that."""
        if not has_processes:
            self._process.kill()  # It may be in the middle of a long import.
        self._loop.unwatch(self._line.fileno())
        self._line.close()
        self._process.wait()

    def _receive(self) -> None:
        note = b""
        with suppress(ConnectionError):
            note = self._line.recv(NOTE.size, socket.MSG_WAITALL)
        if len(note) == NOTE.size:
            what, number, value = NOTE.unpack(note)
            self._on_note(ForkNote(what), number, value)
        else:
            self._on_death()
