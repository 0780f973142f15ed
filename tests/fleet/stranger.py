"""A made-up node, for the tests of what a broker and its relay refuse."""

import os

import zmq

from zmr.net import sockets
from zmr.net.keys import Keys, Token
from zmr.net.loop import Loop
from zmr.protocol.envelope import Envelope, Heartbeat
from zmr.protocol.messages import FromBroker


class Stranger:
    """Speaks to the test's own broker as no real node would."""

    def __init__(self, fleet, route=None):
        self.loop, self.keys = Loop(), Keys.new()
        self.socket = self.loop.context.socket(zmq.DEALER)
        self.socket.curve_publickey, self.socket.curve_secretkey = map(bytes.fromhex, self.keys)
        self.socket.curve_serverkey = bytes.fromhex(Token.parse(fleet.token("worker")).broker)
        self.socket.routing_id = route or os.urandom(8).hex().encode()
        self.socket.connect(f"tcp://{fleet.address}")

    def tell(self, message):
        sockets.send(self.socket, Envelope("", 0, [message]))

    def ask(self, message):
        self.tell(message)
        return self.hear()

    def hear(self):
        assert self.socket.poll(30_000)
        envelope = next(sockets.Receiver(FromBroker).drain(self.socket)).envelope
        if envelope.heartbeat.wants_answer:
            heard = Heartbeat(number=0, heard=envelope.heartbeat.number, held=0, wants_answer=False)
            sockets.send(self.socket, Envelope("", 0, [], heard))
        return envelope.messages[0]

    def close(self):
        self.loop.close()
