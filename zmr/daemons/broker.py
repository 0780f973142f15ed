"""The broker's loop: pass messages to its core, and carry out the core's commands."""

import secrets
import time

from zmr import log
from zmr.core.broker.broker import Broker
from zmr.core.broker.roster import Roster
from zmr.core.nodes import Origin
from zmr.net.broker_socket import BrokerSocket
from zmr.net.keys import Keys
from zmr.net.loop import Loop
from zmr.protocol.commands import Log, SendToNode
from zmr.protocol.messages import Hello, ToBroker
from zmr.protocol.model import Address
from zmr.protocol.relay import Pairing, Removal, ToRelay


class BrokerDaemon:
    def __init__(self, loop: Loop, keys: Keys, roster: Roster, address: Address) -> None:
        self.core = Broker(roster, epoch=secrets.randbits(29), secret=keys.secret)
        self.socket = BrokerSocket(loop, keys, address, deliver=self._deliver)
        self.core.members.wall_time = time.time()
        self._loop = loop

    def turn(self) -> None:
        self._loop.turn()
        self.core.members.wall_time = time.time()
        for command in self.core.step(self._loop.now):
            match command:
                case SendToNode(node, message):
                    self.socket.send(node, message)
                case Pairing() | Removal():
                    self._tell_relay(command)
                case Log(level, event, facts):
                    log.write(level, event, **facts)
        self._before_answers()
        self.socket.flush()

    def _deliver(self, origin: Origin, message: ToBroker) -> None:
        if isinstance(message, Hello):
            self._before_hello()
        self.core.handle(origin, message, self._loop.now)

    def _before_hello(self) -> None:
        """This and the next two are for a fleet's broker."""

    def _tell_relay(self, message: ToRelay) -> None:
        pass

    def _before_answers(self) -> None:
        pass
