"""Tell a worker that has restarted from two that run with one key, as when a disk is copied."""

from dataclasses import dataclass

from zmr.core.nodes import Node
from zmr.protocol.messages import Hello

_MOST_RETURNS = 4


@dataclass
class _Life:
    """One process. Each has a ticket key of its own."""

    session: int
    returns: int = 0


class Lives:
    def __init__(self) -> None:
        self._last_two: dict[bytes, _Life] = {}

    def is_clone(self, node: Node, hello: Hello) -> bool:
        """After a restart the old process is gone. If it keeps coming back, there are two."""
        if hello.ticket_key != node.ticket_key:
            self._last_two.setdefault(node.ticket_key, _Life(node.session))
            life = self._last_two.setdefault(hello.ticket_key, _Life(session=-1))
            if hello.session > life.session:
                life.session = hello.session
                life.returns += 1
            self._last_two = dict(list(self._last_two.items())[-2:])
        if not self._last_two:
            return False
        earlier_key, earlier = next(iter(self._last_two.items()))
        return hello.ticket_key != earlier_key and earlier.returns > _MOST_RETURNS
