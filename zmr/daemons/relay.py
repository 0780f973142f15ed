"""The relay's process: it joins two connections for each pairing that its broker tells it of.

Both nodes dial in, as to a SOCKS5 proxy, with their ticket where a host's name would be. The relay
then copies bytes each way. Their encryption runs from end to end, and it has no key at all, so it
can neither read nor forge them. It never opens a connection, whatever it is asked.
"""

import asyncio
import os
import signal
import socket
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from msgspec import json

from zmr import log, resources
from zmr.protocol import limits
from zmr.protocol.relay import Pairing, Removal, ToRelay

# These are from RFC 1928.
_VERSION = 5
_NO_AUTHENTICATION = bytes([_VERSION, 0])
_CONNECT_TO_A_NAME = bytes([_VERSION, 1, 0, 3])
_GRANTED = bytes([_VERSION, 0, 0, 1, 0, 0, 0, 0, 0, 0])
_NOT_ALLOWED = bytes([_VERSION, 2, 0, 1, 0, 0, 0, 0, 0, 0])
_PORT_SIZE = 2

_SILENCE = 30  # seconds after which TCP looks for an end that has vanished, and then gives it up
_LOGGED_REFUSALS = 10  # in any second


class _Refusal(Exception):
    pass


@dataclass(eq=False, kw_only=True)
class _Stream:
    pairing: Pairing
    ends: list[socket.socket] = field(default_factory=list)
    is_joined: asyncio.Event = field(default_factory=asyncio.Event)
    tasks: list[asyncio.Task[None]] = field(default_factory=list)
    is_void: bool = False  # One of its nodes has been removed.


class Relay:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._tickets: dict[str, _Stream] = {}  # those that haven't been shown yet
        self._streams: set[_Stream] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._strangers: dict[asyncio.Task[None], None] = {}  # those with no ticket yet
        self._unfinished_line = b""
        self._refusals = 0

    # From the broker

    def hear_broker(self) -> None:
        with suppress(BlockingIOError):
            while data := os.read(sys.stdin.fileno(), 65536):
                *lines, self._unfinished_line = (self._unfinished_line + data).split(b"\n")
                for line in lines:
                    self._obey(json.decode(line, type=ToRelay))
            os._exit(0)  # The broker has gone.

    def _obey(self, message: ToRelay) -> None:
        if isinstance(message, Removal):
            for stream in self._streams:
                if message.node in stream.pairing.nodes:
                    stream.is_void = True
                    self._cut(stream)
        elif len(self._streams) >= limits.RELAY_STREAMS:
            self._log_refusal(f"it carries {limits.RELAY_STREAMS} streams already", address="")
        else:
            stream = _Stream(pairing=message)
            self._streams.add(stream)
            self._tickets |= dict.fromkeys(message.tickets, stream)
            self._loop.call_later(limits.RELAY_PATIENCE, self._expire, stream)

    def _expire(self, stream: _Stream) -> None:
        if not stream.is_joined.is_set():
            self._end(stream)

    def _cut(self, stream: _Stream) -> None:
        for task in stream.tasks:
            task.cancel()

    def _end(self, stream: _Stream) -> None:
        self._cut(stream)
        self._streams.discard(stream)
        for ticket in stream.pairing.tickets:
            self._tickets.pop(ticket, None)

    # From the nodes

    async def serve(self, listener: socket.socket) -> None:
        while True:
            try:
                connection, address = await self._loop.sock_accept(listener)
            except OSError as error:  # It has no descriptor to spare, say.
                self._log_refusal(str(error), address="")
                await asyncio.sleep(limits.TICK)
                continue
            if len(self._strangers) >= limits.RELAY_STRANGERS:
                oldest = next(iter(self._strangers))
                del self._strangers[oldest]
                oldest.cancel()
            task = asyncio.create_task(self._attend(connection, address[0].removeprefix("::ffff:")))
            self._strangers[task] = None
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            task.add_done_callback(partial(_close, connection))
            await asyncio.sleep(0)  # A flood of connections mustn't stop the streams.

    async def _attend(self, connection: socket.socket, host: str) -> None:
        task = asyncio.current_task()
        assert task
        try:
            stream = await asyncio.wait_for(self._admit(connection), limits.RELAY_PATIENCE)
        except (_Refusal, OSError) as error:
            self._log_refusal(str(error) or "no ticket came", address=host)
            with suppress(OSError):
                connection.send(_NOT_ALLOWED)
            return
        finally:
            self._strangers.pop(task, None)
        stream.tasks.append(task)
        try:
            with suppress(OSError):
                await self._carry(connection, stream)
        finally:
            if stream.is_joined.is_set():  # If not, it stays to refuse its other ticket.
                self._end(stream)

    async def _admit(self, connection: socket.socket) -> _Stream:
        version, methods = await self._read(connection, 2)
        if version != _VERSION:
            raise _Refusal("it isn't SOCKS5")
        await self._read(connection, methods)
        await self._loop.sock_sendall(connection, _NO_AUTHENTICATION)
        if await self._read(connection, len(_CONNECT_TO_A_NAME)) != _CONNECT_TO_A_NAME:
            raise _Refusal("it asked for something other than a pairing")
        [size] = await self._read(connection, 1)
        ticket = (await self._read(connection, size + _PORT_SIZE))[:size].decode("latin-1")
        self.hear_broker()  # Its word was sent before the ticket was, but may not have been read.
        if (stream := self._tickets.pop(ticket, None)) is None:
            raise _Refusal("no such ticket")
        if stream.is_void:
            raise _Refusal("a removed key")
        return stream

    async def _read(self, connection: socket.socket, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := await self._loop.sock_recv(connection, size - len(data))):
                raise _Refusal("it left without showing a ticket")
            data += more
        return data

    async def _carry(self, connection: socket.socket, stream: _Stream) -> None:
        """All that comes from this end goes to the other, no faster than that takes it."""
        _tune(connection)
        await self._loop.sock_sendall(connection, _GRANTED)
        stream.ends.append(connection)
        if len(stream.ends) == len(stream.pairing.tickets):
            stream.is_joined.set()
            sender, receiver = (node[:8] for node in stream.pairing.nodes)
            log.write("info", "relaying", sender=sender, receiver=receiver)
        await stream.is_joined.wait()
        [other] = [end for end in stream.ends if end is not connection]
        while data := await self._loop.sock_recv(connection, limits.RELAY_BUFFER):
            await self._loop.sock_sendall(other, data)
            await asyncio.sleep(0)  # Neither call yields while both ends keep up.

    def _log_refusal(self, reason: str, *, address: str) -> None:
        if self._refusals < _LOGGED_REFUSALS:
            self._refusals += 1
            self._loop.call_later(1, self._forget_refusal)
            log.write("warning", "the relay refused", reason=reason, address=address)

    def _forget_refusal(self) -> None:
        self._refusals -= 1


def _close(connection: socket.socket, _: object) -> None:
    connection.close()


def _tune(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in [
        (socket.TCP_NODELAY, 1),
        (socket.TCP_NOTSENT_LOWAT, limits.RELAY_BUFFER),
        (socket.TCP_KEEPIDLE, _SILENCE),
        (socket.TCP_KEEPINTVL, 5),
        (socket.TCP_USER_TIMEOUT, 2 * _SILENCE * 1000),
    ]:
        connection.setsockopt(socket.IPPROTO_TCP, option, value)


async def _run(listener: socket.socket) -> None:
    relay = Relay()
    asyncio.get_running_loop().add_reader(sys.stdin.fileno(), relay.hear_broker)
    log.write("info", "relay started", port=listener.getsockname()[1])
    await relay.serve(listener)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    log.start_for_parent()
    resources.allow_many_descriptors()
    os.set_blocking(sys.stdin.fileno(), False)
    listener = socket.socket(fileno=int(sys.argv[1]))
    listener.setblocking(False)
    asyncio.run(_run(listener))
