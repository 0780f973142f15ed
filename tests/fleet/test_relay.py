"""Whom the relay serves, and what it refuses."""

import re
import signal
import socket
from contextlib import ExitStack, closing

import pytest

from tests.fleet.stranger import Stranger
from tests.jobs import until
from zmr.net import keys
from zmr.net.keys import Token
from zmr.protocol import limits
from zmr.protocol.messages import Call, Machine, Role, Unknown, Welcome

GRANTED = 0


class Relay:
    """A real broker's, with made-up clients and workers that dial it by hand."""

    def __init__(self, fleet, stack):
        self.fleet = fleet
        self._stack = stack
        fleet.broker()
        [port] = until(lambda: re.findall(r'"relay_port": (\d+)', fleet.log("broker")))
        self._address = "127.0.0.1", int(port)

    def node(self, name, role=Role.CLIENT):
        node = self._stack.enter_context(closing(Stranger(self.fleet)))
        node.hello = keys.hello(Token.parse(self.fleet.token(role)), Machine(name))
        assert isinstance(node.ask(node.hello), Welcome)
        return node

    def tickets(self, caller, peer):
        call = Call(session=caller.hello.session, peer=peer.keys.public, by_relay=True)
        return caller.ask(call).ticket, peer.hear().ticket

    def connect(self):
        return self._stack.enter_context(socket.create_connection(self._address, 30))

    def request(self, request):
        """Gives the connection, and SOCKS's code for the answer."""
        connection = self.connect()
        connection.sendall(b"\x05\x01\x00")
        assert connection.recv(2) == b"\x05\x00"
        connection.sendall(request)
        return connection, connection.recv(10)[1]

    def show(self, ticket):
        return self.request(b"\x05\x01\x00\x03%c%b\x00\x01" % (len(ticket), ticket.encode()))

    def join(self, caller, peer):
        (one, first), (other, second) = map(self.show, self.tickets(caller, peer))
        assert first == second == GRANTED
        one.sendall(b"hello")
        assert other.recv(5) == b"hello"
        return one, other

    def has_logged(self, reason):
        return until(lambda: reason in self.fleet.log("broker"))


@pytest.fixture
def relay(fleet):
    with ExitStack() as stack:
        yield Relay(fleet, stack)


def test_only_a_ticketed_pairing_is_served_and_only_once(relay):
    ada, bo = relay.node("ada"), relay.node("bo")
    assert relay.fleet.relay() is None
    with closing(Stranger(relay.fleet)) as stranger:
        assert isinstance(
            stranger.ask(Call(session=1, peer=bo.keys.public, by_relay=True)), Unknown
        )
    assert relay.has_logged("it hasn't said hello")
    assert relay.show("0" * 32)[1] != GRANTED
    assert relay.has_logged("no such ticket")

    with socket.create_server(("127.0.0.1", 0)) as target:
        port = target.getsockname()[1].to_bytes(2)
        for kind in (
            b"\x01\x00\x01\x7f\0\0\x01",
            b"\x01\x00\x03\x09localhost",
            b"\x02\x00\x03\x01a",
        ):
            assert relay.request(b"\x05" + kind + port)[1] != GRANTED
        target.setblocking(False)
        with pytest.raises(BlockingIOError):
            target.accept()
    assert relay.has_logged("something other than a pairing")
    relay.connect().sendall(b"GET / HTTP/1.0\r\n\r\n")
    assert relay.has_logged("it isn't SOCKS5")

    ticket, _ = relay.tickets(ada, bo)
    assert [relay.show(ticket)[1] == GRANTED for _ in range(2)] == [True, False]
    one, other = relay.join(ada, bo)
    one.close()
    assert other.recv(1) == b""


def test_a_removed_key_loses_its_streams_and_its_tickets(relay):
    client = relay.node("client")
    with relay.fleet.connect() as cluster:
        cluster.ask("status")
        car = relay.node("car", Role.WORKER)
        _, cars_end = relay.join(client, car)
        _, spare = relay.tickets(client, car)
        cluster.ask("remove", "car")
    assert cars_end.recv(1) == b""
    assert relay.show(spare)[1] != GRANTED
    assert relay.has_logged("a removed key")
    assert "removed" in car.hear().reason
    call = Call(session=car.hello.session, peer=client.keys.public, by_relay=True)
    assert isinstance(car.ask(call), Unknown)


def test_a_stream_that_is_not_read_is_not_buffered(relay):
    sender, _ = relay.join(relay.node("ada"), relay.node("bo"))
    before = relay.fleet.relay().memory_info().rss
    sender.settimeout(0.5)
    with pytest.raises(TimeoutError):
        sender.sendall(bytes(100 * limits.MB))
    assert relay.fleet.relay().memory_info().rss - before < 2 * limits.MB


def test_idle_connections_make_room_for_those_with_tickets(relay):
    ada, bo = relay.node("ada"), relay.node("bo")
    first, *_ = [relay.connect() for _ in range(limits.RELAY_STRANGERS + 1)]
    first.settimeout(limits.RELAY_PATIENCE / 2)
    assert first.recv(1) == b""
    relay.join(ada, bo)


def test_a_frozen_relay_holds_up_no_answer_from_the_broker(relay):
    ada, bo = relay.node("ada"), relay.node("bo")
    relay.join(ada, bo)
    relay.fleet.relay().send_signal(signal.SIGSTOP)
    for _ in range(600):  # Far more pairings than its pipe holds.
        relay.tickets(ada, bo)
    relay.fleet.relay().send_signal(signal.SIGCONT)
    until(lambda: relay.show(relay.tickets(ada, bo)[0])[1] == GRANTED)
