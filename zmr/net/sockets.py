"""Encrypted sockets that never block, and the envelopes that they carry."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Generic, NamedTuple

import msgspec
import zmq
from msgspec import Raw

from zmr import log
from zmr.errors import ClusterError
from zmr.net.keys import Keys
from zmr.net.loop import Loop, Socket
from zmr.protocol import limits
from zmr.protocol.envelope import UNREADABLE, Envelope, M
from zmr.protocol.model import KEY_LENGTH, Address, NodeId

ANY = "0.0.0.0"
BROKER_PORT = 7470
RELAY_PORTS = (*range(7498, 7470, -1), 0)  # It leaves the very last to the keeper.
PEER_PORTS = (*range(7471, 7500), 0)  # the first that is free, so that a firewall can name them

_NOBLOCK = int(zmq.NOBLOCK)
_MORE = int(zmq.SNDMORE)
_encode = msgspec.msgpack.Encoder().encode


class Identity(NamedTuple):
    keys: Keys
    suffix: str = ""  # tells apart the clients that share one machine's key

    @property
    def id(self) -> NodeId:
        return self.keys.public + self.suffix


def is_local(host: str) -> bool:
    """A local cluster's "host" is the private folder that holds its sockets."""
    return host.startswith("/")


def url(address: Address) -> str:
    if is_local(address.host):
        return f"ipc://{address.host}/{address.port}"
    return f"tcp://*:{address.port}" if address.host == ANY else f"tcp://{address}"


def _open(loop: Loop, kind: int, keys: Keys, largest: int) -> Socket:
    socket = loop.context.socket(kind)
    socket.curve_secretkey = bytes.fromhex(keys.secret)
    socket.maxmsgsize = largest
    socket.sndhwm = 256
    socket.rcvhwm = 64
    # ZeroMQ's own heartbeats drop messages when a queue is full, so TCP's stand in for them.
    socket.tcp_keepalive = socket.tcp_keepalive_intvl = 1
    socket.tcp_keepalive_idle = int(2 * limits.REST)  # A resting car's own come sooner.
    socket.tcp_keepalive_cnt = 10
    socket.tcp_maxrt = 20_000
    return socket


def server(loop: Loop, kind: int, keys: Keys, largest: int) -> Socket:
    """The end that proves its own key, and learns the other's."""
    socket = _open(loop, kind, keys, largest)
    socket.curve_server = True
    socket.zap_domain = b"zmr"
    return socket


def client(loop: Loop, kind: int, keys: Keys, largest: int, *, to: str) -> Socket:
    """It talks to whoever holds that key's secret, and to nobody else who may be at an address."""
    socket = _open(loop, kind, keys, largest)
    socket.curve_publickey = bytes.fromhex(keys.public)
    socket.curve_serverkey = bytes.fromhex(to[:KEY_LENGTH])
    socket.routing_id = b"z" + os.urandom(15)
    return socket


def listen(
    loop: Loop, kind: int, keys: Keys, largest: int, host: str, ports: Sequence[int]
) -> tuple[Socket, int]:
    socket = server(loop, kind, keys, largest)
    socket.ipv6 = host == ANY or ":" in host
    socket.backlog = 1024
    for port in ports:
        try:
            socket.bind(url(Address(host, port)))
            return socket, port or _bound_port(socket)
        except zmq.ZMQError as error:
            reason = os.strerror(error.errno or 0)
    socket.close()
    raise ClusterError(
        f"can't listen at {Address(host, port)}: {reason}; choose with --bind and --port"
    )


def _bound_port(socket: Socket) -> int:
    return int(socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])


def send(socket: Socket, envelope: Envelope[Any], route: bytes = b"") -> None:
    """A full queue drops the envelope, as a bad link might."""
    data = _encode(envelope)
    with suppress(zmq.Again):
        if route:
            socket.send(route, _NOBLOCK | _MORE)
        socket.send(data, _NOBLOCK)  # `copy=False` would start a thread that nothing ends


def next_event(monitor: Socket) -> int:
    """From a socket's monitor: one of `zmq.EVENT_*`."""
    return int.from_bytes(monitor.recv_multipart()[0][:2], sys.byteorder)


class Letter(NamedTuple, Generic[M]):
    sender: NodeId
    address: Address  # of its inbox
    envelope: Envelope[M]
    route: bytes
    strays: list[Raw]  # the messages that couldn't be read


class Receiver(Generic[M]):
    def __init__(self, messages: Any, host: str = "", *, routed: bool = False) -> None:
        self._decode = msgspec.msgpack.Decoder(Envelope[messages]).decode
        self._messages = messages
        self._folder = host if is_local(host) else ""
        self._routed = routed
        self._listens = bool(host)

    def drain(self, socket: Socket) -> Iterator[Letter[M]]:
        """What has arrived, up to a number that leaves other sockets their turn."""
        for _ in range(32):
            try:
                body: Any = socket.recv(_NOBLOCK, copy=False)
            except zmq.Again:
                return
            route = body.bytes if self._routed else b""
            while body.more:  # only the last frame counts
                body = socket.recv(_NOBLOCK, copy=False)
            key = body.get("User-Id") if self._listens else ""
            host = self._folder or (body.get("Peer-Address") if self._listens else "")
            host = host.removeprefix("::ffff:")  # That is how IPv6 writes an IPv4 address.
            strays: list[Raw] = []
            try:
                envelope = self._decode(body.buffer)
            except UNREADABLE as error:
                log.write("warning", "refused", reason=f"malformed: {error}", address=host)
                envelope = self._salvage(body.buffer, strays)
            address = Address(host, envelope.port)
            yield Letter(key + envelope.suffix, address, envelope, route, strays)
            if socket.closed:
                return

    def _salvage(self, frame: bytes, strays: list[Raw]) -> Envelope[M]:
        """Another release may put a message that this one knows beside one that it doesn't."""
        try:
            envelope: Envelope[Any] = msgspec.msgpack.decode(frame, type=Envelope[Raw])
        except UNREADABLE:
            return Envelope("", 0, [])
        readable = []
        for raw in envelope.messages:
            try:
                readable.append(msgspec.msgpack.decode(raw, type=self._messages))
            except UNREADABLE:
                strays.append(raw)
        envelope.messages = readable
        return envelope
