"""A fleet's broker: the broker's loop, with its database, its relay and its mDNS record."""

import socket
import sqlite3
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from zmr import log
from zmr.core.broker.roster import Roster
from zmr.daemons.broker import BrokerDaemon
from zmr.daemons.broker_database import BrokerDatabase
from zmr.daemons.relay_process import RelayProcess
from zmr.daemons.status_saver import StatusSaver
from zmr.net.discovery import Discovery
from zmr.net.loop import Loop
from zmr.protocol.model import Address
from zmr.protocol.relay import ToRelay

T = TypeVar("T")
_SAVE_EVERY = 1.0  # seconds


class FleetBroker(BrokerDaemon):
    def __init__(
        self,
        loop: Loop,
        database: BrokerDatabase,
        address: Address,
        *,
        relay: socket.socket,
        keeper: str = "",
    ) -> None:
        """`relay` listens for the relay. `keeper` is the keeper's public key, if there is one."""
        keys = database.keys()
        save_members = partial(self._write, database.save_members)
        roster = Roster(database.secrets(), database.members(), save_members, keeper=keeper)
        super().__init__(loop, keys, roster, address)
        self._status_saver = StatusSaver(self.core, database, now=loop.now)
        self._database = database
        self._saved_at = 0.0
        self._failing = False
        address = Address(address.host, self.socket.port)
        database.listens(address)
        self._discovery = Discovery(keys.public, address.host, lambda: None)
        self._discovery.start(keys.public, address.port)
        self._relay = RelayProcess(loop, relay)
        self.core.calls.relay_port = relay_port = relay.getsockname()[1]
        log.write("info", "broker listening", address=str(address), relay_port=relay_port)

    def turn(self) -> None:
        self._relay.keep_running()
        super().turn()

    def close(self) -> None:
        self._relay.close()
        self.socket.close()
        self._save(closing=True)
        self._discovery.close()

    def _tell_relay(self, message: ToRelay) -> None:
        self._relay.tell(message)

    def _before_hello(self) -> None:
        """`zmr token --new` writes the tokens from another process."""
        self.core.members.set_secrets(self._database.secrets())

    def _before_answers(self) -> None:
        if self._loop.now - self._saved_at > _SAVE_EVERY:
            self._before_hello()
            self._save()

    def _save(self, *, closing: bool = False) -> None:
        self._saved_at = self._loop.now
        self.core.members.roster.save()
        write = partial(self._write, self._database.save_status)
        self._status_saver.save(write, now=self._loop.now, closing=closing)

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
