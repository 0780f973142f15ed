"""A node's session with the broker: say hello until welcomed, and again when forgotten."""

from msgspec.structs import replace

from zmr.protocol import limits
from zmr.protocol.commands import SendToBroker
from zmr.protocol.messages import Deferred, FromBroker, Hello, Refused, Unknown, Welcome


class Session:
    def __init__(self, hello: Hello) -> None:
        self.hello = hello
        self.welcome: Welcome | None = None
        self.refusal = ""
        self.deferral = ""  # why the broker has not admitted it yet
        self.heard = 0.0
        self._greeted = -limits.HEARTBEAT

    @property
    def id(self) -> int:
        return self.hello.session

    @property
    def members_hash(self) -> int:
        return self.welcome.members_hash if self.welcome else 0

    def handle(self, message: FromBroker, now: float) -> bool:
        """Take note of any message from the broker. True means that a new session has begun."""
        self.heard = now
        match message:
            case Welcome(session=self.id):
                begun, self.welcome = self.welcome is None, message
                return begun
            case Unknown(session=self.id):
                self.hello, self.welcome = replace(self.hello, session=self.id + 1), None
            case Refused(session=None | self.id):
                self.refusal = message.reason
                return False
            case Deferred():
                self.deferral = message.reason
                return False
        if not self.welcome:
            self._greeted = -limits.HEARTBEAT
        return False

    def step(self, now: float) -> list[SendToBroker]:
        if self.welcome or self.refusal or now - self._greeted < limits.HEARTBEAT:
            return []
        self._greeted = now
        return [SendToBroker(self.hello)]
