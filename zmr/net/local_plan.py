"""What a `LocalCluster` tells the process that it starts."""

from typing import ClassVar

from zmr.net.keys import Keys
from zmr.protocol.model import Wire


class LocalPlan(Wire):
    BROKER: ClassVar[int] = 1  # the names of the sockets; the workers' follow
    CLIENT: ClassVar[int] = 2

    keys: Keys
    secret: bytes  # of the client's token
    sockets: str
    scratch: bytes
    workers: int
    slots: int
    caller: int
