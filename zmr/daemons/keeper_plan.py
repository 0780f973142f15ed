"""What `zmr-broker` tells the keeper that it starts."""

from zmr.net.keys import Keys
from zmr.protocol.model import Address, Wire


class KeeperPlan(Wire, kw_only=True):
    keys: Keys
    broker_key: str
    broker: Address
    folder: bytes
    disk: int | None
