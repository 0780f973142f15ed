"""Which fleet this machine belongs to, and how it gets there."""

import os
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING

from zmr import home
from zmr.net.credentials import Credentials
from zmr.net.keys import Token
from zmr.net.node_sockets import ConnectionConfig
from zmr.net.sockets import ANY, BROKER_PORT, Identity
from zmr.protocol.messages import Role
from zmr.protocol.model import Address

if TYPE_CHECKING:
    from zmr.daemons.broker_database import BrokerDatabase


def parse_address(text: str) -> Address:
    host, colon, port = text.strip().partition(":")
    if not host or "/" in host or (colon and not (port.isdecimal() and 0 < int(port) < 65536)):
        raise ValueError(f"a broker's address looks like HOST:PORT, not {text!r}")
    return Address(host, int(port or BROKER_PORT))


def broker_state() -> "BrokerDatabase":
    from zmr.daemons.broker_database import (
        BrokerDatabase,
    )  # most callers have no broker, and never need SQLite

    return BrokerDatabase()


def broker_runs_here() -> bool:
    if not home.broker().is_dir():
        return False
    if (lock := home.lock(home.broker())) is not None:
        os.close(lock)
    return lock is None


def find_token(role: Role, given: str | None, stored: Credentials | None) -> Token | None:
    """The one given, else the environment's, else the stored one, else this home's broker's."""
    if text := given or os.environ.get("ZMR_TOKEN") or (stored and stored.token):
        token = Token.parse(text)
        if token.role is not role:
            raise ValueError(
                f"this is a {token.role} token, and a {role} needs its own: "
                f"run `zmr token {role}` on the broker's machine"
            )
        return token
    if role is Role.STANDBY or not home.broker().is_dir():
        return None
    with closing(broker_state()) as state:
        unready = (home.state() / "standby").is_dir() and not state.members()
        return None if unready else state.token(role)


def _broker_here(token: Token) -> Iterator[Address]:
    if home.broker().is_dir():
        with closing(broker_state()) as state:
            host, port = state.address()
            if port and state.keys().public == token.broker:
                yield Address("127.0.0.1" if host == ANY else host, port)


def connection(
    identity: Identity,
    token: Token,
    broker: str | None,
    stored: Credentials | None,
    host: str = ANY,
) -> ConnectionConfig:
    """Use mDNS unless the broker's address is given, or it is here and only on loopback."""
    standbys = stored.standbys if stored else []
    last = [stored.broker] if stored and stored.broker else []
    if broker := broker or os.environ.get("ZMR_BROKER"):
        given = parse_address(broker)
        return ConnectionConfig(identity, token, lambda: [given, *standbys], host)
    mdns = host
    if token.role is not Role.STANDBY and any(_broker_here(token)):
        with closing(broker_state()) as state:
            mdns = own if (own := state.address().host).startswith("127.") else host
    return ConnectionConfig(
        identity, token, lambda: [*_broker_here(token), *last, *standbys], host, mdns=mdns
    )
