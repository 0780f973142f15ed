"""The commands that the broker's next step will return."""

from zmr.protocol.commands import Log, SendToNode
from zmr.protocol.messages import FromBroker
from zmr.protocol.model import NodeId
from zmr.protocol.relay import ToRelay

BrokerCommand = SendToNode | ToRelay | Log


class Outbox:
    def __init__(self) -> None:
        self._commands: list[BrokerCommand] = []

    def send(self, node: NodeId, message: FromBroker) -> None:
        self._commands.append(SendToNode(node, message))

    def tell_relay(self, message: ToRelay) -> None:
        self._commands.append(message)

    def log(self, event: str, *, level: str = "info", **facts: object) -> None:
        self._commands.append(Log(level, event, facts))

    def take(self) -> list[BrokerCommand]:
        commands = self._commands
        self._commands = []
        return commands
