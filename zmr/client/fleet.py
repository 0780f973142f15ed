"""`zmr.connect`."""

import os
import secrets
from functools import partial

from zmr import home, membership
from zmr.client.cluster import Cluster
from zmr.errors import ClusterError
from zmr.net import credentials
from zmr.net.sockets import Identity
from zmr.protocol.messages import Role


def connect(token: str | None = None, broker: str | None = None) -> Cluster:
    """A fleet, found by mDNS or at `broker`, "HOST:PORT". A context manager.

    `token` comes from `zmr token client`. By default it is `ZMR_TOKEN`, else that of `zmr login`,
    else that of a broker on this machine. Each job waits `wait` seconds for the broker to answer.
    """
    stored = credentials.find(home.client())
    if (found := membership.find_token(Role.CLIENT, token, stored)) is None:
        raise ClusterError(
            "this machine has no fleet; run `zmr token client` on the broker's machine, "
            "then `zmr login TOKEN` here"
        )
    stored = stored or credentials.load(home.client())
    identity = Identity(stored.keys, secrets.token_hex(4))
    connection = membership.connection(identity, found, broker, stored)
    connection.remember = partial(credentials.note, home.client(), None)
    return Cluster(connection, home.Scratch())


def given() -> tuple[str, ...] | None:
    """Stands for the fleet that this machine has been given, if it has one."""
    stored = credentials.find(home.client())
    token = os.environ.get("ZMR_TOKEN") or (stored and stored.token)
    broker = os.environ.get("ZMR_BROKER", "")
    if token or broker or membership.broker_runs_here():
        return token or "", broker, str(home.state())
    return None
