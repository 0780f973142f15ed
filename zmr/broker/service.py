"""A fleet's broker: the server, with its stored state and its mDNS record."""

import sqlite3

from zmr import log
from zmr.broker.roster import Roster
from zmr.broker.server import Server
from zmr.broker.state import State
from zmr.net.discovery import Discovery
from zmr.net.loop import Loop
from zmr.protocol.work import Address


class Service(Server):
    def __init__(self, loop: Loop, state: State, address: Address) -> None:
        keys = state.keys()
        super().__init__(loop, keys, Roster(state.secrets(), state.members()), address)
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
        """Nobody is told of an enrolment or a removal that a crash could undo."""
        urgent = self.core.board.roster.changed and not self._failing
        if urgent or self._loop.now - self._saved > 1:
            self._before_hello()
            self._save()

    def _save(self) -> None:
        board, self._saved = self.core.board, self._loop.now
        try:
            if board.roster.changed:
                self._state.save_members(board.roster.changed)
                board.roster.changed.clear()
            if board.unsaved:
                self._state.save_jobs(list(board.recent)[-board.unsaved :])
                board.unsaved = 0
            self._failing = False
        except sqlite3.OperationalError as error:  # a full disk shouldn't stop the fleet
            if not self._failing:
                log.write("error", "can't save the broker's state", error=str(error))
            self._failing = True
