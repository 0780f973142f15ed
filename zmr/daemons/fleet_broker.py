"""A fleet's broker: the server, with its stored state and its mDNS record."""

import sqlite3
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from zmr import log
from zmr.core.roster import Roster
from zmr.daemons.broker import Server
from zmr.daemons.broker_database import BrokerDatabase
from zmr.net.discovery import Discovery
from zmr.net.loop import Loop
from zmr.protocol.model import Address

T = TypeVar("T")


class Service(Server):
    def __init__(self, loop: Loop, state: BrokerDatabase, address: Address) -> None:
        keys = state.keys()
        roster = Roster(state.secrets(), state.members(), partial(self._write, state.save_members))
        super().__init__(loop, keys, roster, address)
        self.core.board.recent += state.jobs()
        self._state = state
        self._saved, self._failing = 0.0, False
        state.listens(address := Address(address.host, self.switchboard.port))
        self._discovery = Discovery(keys.public, address.host, lambda: None)
        self._discovery.start(keys.public, address.port)
        log.write("info", "broker listening", address=f"{address.host}:{address.port}")

    def close(self) -> None:
        self.switchboard.close()
        self._save()
        self._discovery.close()

    def _before_hello(self) -> None:
        """`zmr token --new` writes the tokens from another process."""
        self.core.gate.set_secrets(self._state.secrets())

    def _before_answers(self) -> None:
        if self._loop.now - self._saved > 1:
            self._before_hello()
            self._save()

    def _save(self) -> None:
        board, self._saved = self.core.board, self._loop.now
        board.roster.save()
        unsaved = list(board.recent)[-board.unsaved :] if board.unsaved else []
        if unsaved and not self._write(self._state.save_jobs, unsaved):
            board.unsaved = 0

    def _write(self, save: Callable[[T], None], what: T) -> str:
        """Gives the reason if it fails, since a full disk shouldn't stop the fleet."""
        try:
            save(what)
        except sqlite3.OperationalError as error:
            if not self._failing:
                log.write("error", "can't save the broker's state", error=str(error))
            self._failing = True
            return str(error)
        self._failing = False
        return ""
