"""Which fleet this machine belongs to, and how it gets there."""

import os
import re
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING

from zmr import home
from zmr.net.addresses import Name, is_name
from zmr.net.credentials import Credentials
from zmr.net.keys import Token
from zmr.net.node_sockets import ConnectionConfig
from zmr.net.sockets import ANY, BROKER_PORT, Identity
from zmr.protocol.messages import Role
from zmr.protocol.model import Address

if TYPE_CHECKING:
    from zmr.daemons.broker_database import BrokerDatabase

_ADDRESS = re.compile(r"(\[(?P<ipv6>.+)\]|(?P<host>[\w.-]{1,200}))(:(?P<port>[0-9]{1,5}))?")


def parse_address(text: str) -> Address:
    """A name or an IP address, with or without a port."""
    given = text.strip()
    is_bare_ipv6 = given.count(":") > 1 and not given.startswith("[")
    if match := _ADDRESS.fullmatch(f"[{given}]" if is_bare_ipv6 else given):
        port = int(match["port"] or BROKER_PORT)
        if 0 < port < 65536 and not (match["ipv6"] and is_name(match["ipv6"])):
            return Address(match["ipv6"] or match["host"], port)
    raise ValueError(f"a broker's address looks like HOST:PORT or [IPV6]:PORT, not {text!r}")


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
    text = given or os.environ.get("ZMR_TOKEN")
    if token := Token.parse(text) if text else stored and stored.proof():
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
    given = parse_address(text) if (text := broker or os.environ.get("ZMR_BROKER")) else None
    address = given or (stored.broker if stored else None)
    name = Name(address) if address and is_name(address.host) else None
    standbys = stored.standbys if stored else []
    # Where the name last led will do for as long as it can't be looked up.
    found_at = [stored.found_at] if stored and stored.found_at else []

    def brokers() -> list[Address]:
        here = [] if given else _broker_here(token)
        there = (name.addresses() or found_at) if name else filter(None, [address])
        return [*here, *there, *standbys]

    mdns = None if given else _mdns(token, host)
    return ConnectionConfig(identity, token, brokers, host, mdns=mdns, name=name, may_move=True)


def _mdns(token: Token, host: str) -> str:
    if token.role is not Role.STANDBY and any(_broker_here(token)):
        with closing(broker_state()) as state:
            if (own := state.address()).is_loopback:
                return own.host
    return host
