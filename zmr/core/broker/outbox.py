"""The commands that the broker's next step will return."""

from zmr.protocol.commands import Log, SendToNode
from zmr.protocol.messages import FromBroker
from zmr.protocol.model import NodeId


class Outbox:
    def __init__(self) -> None:
        self._commands: list[SendToNode | Log] = []

    def send(self, node: NodeId, message: FromBroker) -> None:
        self._commands.append(SendToNode(node, message))

    def log(self, event: str, *, level: str = "info", **facts: object) -> None:
        self._commands.append(Log(level, event, facts))

    def take(self) -> list[SendToNode | Log]:
        commands = self._commands
        self._commands = []
        return commands
