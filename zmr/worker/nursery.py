"""The worker's end of the nursery, which forks and reaps the task processes."""

import socket
import subprocess
from collections.abc import Callable, Mapping
from contextlib import suppress

from zmr import spawn
from zmr.net.loop import Loop
from zmr.task.work import NOTE, Note


class Nursery:
    def __init__(
        self,
        loop: Loop,
        environment: Mapping[str, str] | None,
        on_note: Callable[[Note, int, int], None],
        on_death: Callable[[], None],
    ) -> None:
        self._loop = loop
        self._on_note = on_note
        self._on_death = on_death
        self._line, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                spawn.command("zmr.task.nursery", theirs.fileno()),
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
            socket.send_fds(self._line, [NOTE.pack(Note.START, number, 0)], descriptors)

    def kill(self, number: int) -> None:
        with suppress(ConnectionError):
            self._line.sendall(NOTE.pack(Note.KILL, number, 0))

    def close(self) -> None:
        """Ends every task process, and waits for that."""
        self._loop.unwatch(self._line.fileno())
        self._line.close()
        self._process.wait()

    def _receive(self) -> None:
        note = b""
        with suppress(ConnectionError):
            note = self._line.recv(NOTE.size, socket.MSG_WAITALL)
        if len(note) == NOTE.size:
            what, number, value = NOTE.unpack(note)
            self._on_note(Note(what), number, value)
        else:
            self._on_death()
