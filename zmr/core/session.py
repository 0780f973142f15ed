"""A node's session with the broker: say hello until welcomed, and again when forgotten.

A broker assumes nothing from one session to the next. So a restarted broker, a standby that has
taken over, and a broker that has given a car up for lost are all met in the same way: the node gets
`Unknown`, says hello with the next number, and once welcomed restates everything.
"""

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
        self._hello_due = 0.0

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
                is_new = self.welcome is None
                self.welcome = message
                return is_new
            case Unknown(session=self.id):
                self.hello = replace(self.hello, session=self.id + 1)
                self.welcome = None
            case Refused(session=None | self.id):
                self.refusal = message.reason
                return False
            case Deferred():
                self.deferral = message.reason
                return False
        if not self.welcome:
            self._hello_due = now  # A broker is there, so don't wait to greet it.
        return False

    def step(self, now: float) -> list[SendToBroker]:
        if self.welcome or self.refusal or now < self._hello_due:
            return []
        self._hello_due = now + limits.HEARTBEAT
        return [SendToBroker(self.hello)]
