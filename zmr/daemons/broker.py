"""The broker's loop: pass messages to its core, and carry out the core's commands."""

import secrets
import time

from zmr import log
from zmr.core.broker import Broker
from zmr.core.roster import Roster
from zmr.net.broker_socket import BrokerSocket
from zmr.net.keys import Keys
from zmr.net.loop import Loop
from zmr.protocol.commands import Log, SendToNode
from zmr.protocol.messages import Hello, ToBroker
from zmr.protocol.model import Address, NodeId


class Server:
    def __init__(self, loop: Loop, keys: Keys, roster: Roster, address: Address) -> None:
        self.core = Broker(roster, secrets.randbits(29), keys.secret)
        self.switchboard = BrokerSocket(loop, keys, address, self._deliver)
        self._loop = loop

    def turn(self) -> None:
        self._loop.turn()
        for command in self.core.step(self._loop.now):
            match command:
                case SendToNode(node, message):
                    self.switchboard.answer(node, message)
                case Log(level, event, facts):
                    log.write(level, event, **facts)
        self._before_answers()
        self.switchboard.flush()

    def _deliver(self, sender: NodeId, address: Address, message: ToBroker) -> None:
        if isinstance(message, Hello):
            self._before_hello()
        self.core.board.wall_time = time.time()
        self.core.handle(sender, address, message, self._loop.now)

    def _before_hello(self) -> None:
        """For a broker that stores its state, as is the next."""

    def _before_answers(self) -> None:
        pass
