"""A node's session with the broker: say hello until welcomed, and again when forgotten.

A broker assumes nothing from one session to the next. So a restarted broker, a standby that has
taken over, and a broker that has given a car up for lost are all met in the same way: the node gets
`Unknown`, says hello with the next number, and once welcomed restates everything.

A session outlasts its connection. The same hello on a new one tells the broker where the node is.
"""

from msgspec.structs import replace

from zmr.core.uplink import Connection, Uplink
from zmr.protocol import limits
from zmr.protocol.commands import Log, SendToBroker
from zmr.protocol.messages import Deferred, FromBroker, Hello, Refused, Role, Unknown, Welcome


class Session:
    def __init__(self, hello: Hello) -> None:
        self.hello = hello
        self.uplink = Uplink()
        self.welcome: Welcome | None = None
        self.refusal = ""
        self._deferral = ""  # why the broker has not admitted it yet...
        self._logged_deferral = ""  # ...and what the log last said of that
        self._heard = 0.0
        self._hello_due = 0.0
        self._greeted_on: Connection | None = None

    @property
    def id(self) -> int:
        return self.hello.session

    @property
    def members_hash(self) -> int:
        return self.welcome.members_hash if self.welcome else 0

    @property
    def may_speak(self) -> bool:
        connection = self.uplink.connection
        return bool(self.welcome) and (connection is None or connection.channel.is_clear)

    def may_repeat(self, *, said_at: float, now: float) -> bool:
        """Whether it is time to say again, with no news, what was last said then."""
        return now - said_at >= self.uplink.interval and not self.is_in_a_lull(now)

    def is_in_a_lull(self, now: float) -> bool:
        connection = self.uplink.connection
        return connection is not None and now < connection.channel.lull_until

    def silence(self, now: float) -> float:
        return min(now - self._heard, self.uplink.silence(now))

    def is_silent_for(self, seconds: float, now: float) -> bool:
        """A far link is allowed its leeway as well."""
        return self.silence(now) > seconds + self.uplink.leeway

    def handle(self, message: FromBroker, now: float) -> bool:
        """Take note of any message from the broker. True means that a new session has begun."""
        self._heard = now
        match message:
            case Welcome(session=self.id):
                is_new = self.welcome is None
                self.welcome = message
                self._deferral = ""
                return is_new
            case Unknown(session=self.id):
                self._begin_anew(now)
            case Refused(is_mismatch=True) if self.hello.role is not Role.CLIENT:
                # It waits for the broker's upgrade, or for its own, and keeps its parts meanwhile.
                if self.welcome:
                    self._begin_anew(now)
                self._deferral = message.reason
                self.uplink.is_resting = True
                self._hello_due = now + limits.REST
            case Refused(session=None | self.id):
                self.refusal = message.reason
            case Deferred():
                self._deferral = message.reason
        return False

    def _begin_anew(self, now: float) -> None:
        self.hello = replace(self.hello, session=self.id + 1)
        self.welcome = None
        self._hello_due = now

    def step(self, now: float) -> list[SendToBroker | Log]:
        commands: list[SendToBroker | Log] = []
        if self._deferral and self._deferral != self._logged_deferral:
            commands.append(Log("warning", "not admitted yet", {"reason": self._deferral}))
        self._logged_deferral = self._deferral
        uplink = self.uplink
        has_moved = uplink.connection is not self._greeted_on or uplink.hosts != self.hello.hosts
        is_due = not self.welcome and now >= self._hello_due
        if self.refusal or not (is_due or has_moved):
            return commands
        self._greeted_on = uplink.connection
        self._hello_due = now + limits.HEARTBEAT + uplink.round_trip
        self.hello = replace(self.hello, hosts=uplink.hosts, was_welcomed=bool(self.welcome))
        uplink.is_resting = False
        return [*commands, SendToBroker(self.hello)]
