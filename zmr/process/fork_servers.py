"""A worker's fork servers: a small one, and warm ones that have imported some libraries."""

import os
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from zmr.net.loop import Loop
from zmr.process.build import Environment
from zmr.process.fork_client import ForkServer
from zmr.process.settings import Settings
from zmr.protocol import libraries
from zmr.protocol.model import JobSpec
from zmr.protocol.tasks import ForkNote

_KEPT = 60.0  # seconds for which a warm one outlasts its last job's processes
_MOST_UNUSED = 2


class _Contents(NamedTuple):
    """What sets one server's processes apart from another's."""

    libraries: tuple[str, ...] = ()
    settings: tuple[tuple[str, str], ...] = ()
    installed: tuple[int, ...] = ()  # It changes when a package is installed or upgraded.


class ForkServers:
    def __init__(
        self,
        loop: Loop,
        settings: Settings,
        *,
        on_note: Callable[[ForkNote, int, int], None],
        on_death: Callable[[ForkServer], None],
    ) -> None:
        self._loop = loop
        self._settings = settings
        self._on_note = on_note
        self._on_death = on_death
        self._servers: dict[_Contents, ForkServer] = {}
        self._used_at: dict[ForkServer, float] = {}  # for the warm ones

    def small(self) -> ForkServer:
        return self._with(_Contents())

    def for_job(self, spec: JobSpec, environment: Environment) -> ForkServer:
        # Nothing from a job's wheels may run outside the sandbox, and bubblewrap starts afresh.
        can_be_warm = not environment.packages and self._settings.sandbox != "bubblewrap"
        wanted = sorted(libraries.PRELOADED.intersection(spec.libraries))
        if not (wanted and can_be_warm):
            return self.small()
        contents = _Contents(
            libraries=tuple(wanted),
            settings=tuple(sorted(self._library_settings(spec).items())),
            installed=_installed(),
        )
        server = self._with(contents)
        self._used_at[server] = self._loop.now
        return server

    def retire(self, *, in_use: Collection[ForkServer]) -> None:
        """End the warm ones that have long had no process, so that an idle car stays small."""
        now = self._loop.now
        self._used_at.update((server, now) for server in in_use if server in self._used_at)
        unused = [server for server in self._used_at if server not in in_use]
        unused.sort(key=self._used_at.__getitem__, reverse=True)
        for rank, server in enumerate(unused):
            if rank >= _MOST_UNUSED or now - self._used_at[server] > _KEPT:
                self._forget(server)
                server.close(has_processes=False)

    def close(self) -> None:
        for server in self._servers.values():
            server.close()

    def _library_settings(self, spec: JobSpec) -> dict[str, str]:
        """A local cluster's tasks have the caller's environment, and a car's have the car's."""
        if self._settings.sandbox:
            return {}
        given = os.environ if self._settings.owners_limits else spec.library_settings
        return {name: given[name] for name in given if name.startswith(libraries.SETTINGS)}

    def _with(self, contents: _Contents) -> ForkServer:
        if contents not in self._servers:
            self._servers[contents] = ForkServer(
                self._loop,
                self._settings,
                libraries=contents.libraries,
                library_settings=dict(contents.settings),
                on_note=self._on_note,
                on_death=partial(self._bury, contents),
            )
        return self._servers[contents]

    def _bury(self, contents: _Contents) -> None:
        server = self._servers[contents]
        self._forget(server)
        server.close()
        self._on_death(server)

    def _forget(self, server: ForkServer) -> None:
        self._used_at.pop(server, None)
        self._servers = {key: each for key, each in self._servers.items() if each is not server}


def _installed() -> tuple[int, ...]:
    times = []
    for folder in sys.path:
        if folder.endswith(("site-packages", "dist-packages")):
            with suppress(OSError):
                times.append(os.stat(folder).st_mtime_ns)
    return tuple(times)
