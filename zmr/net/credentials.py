"""A machine's key, and its token or admission, in a file for its owner's eyes only."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from zmr import home
from zmr.core.broker.roster import admission
from zmr.errors import Error
from zmr.net.keys import Keys, Token
from zmr.protocol.messages import Role
from zmr.protocol.model import Address

FORMAT = 1


class _Versioned(msgspec.Struct):
    format: int


class Credentials(_Versioned):
    keys: Keys
    token: str = ""
    name: str = ""
    broker: Address | None = None  # where it last was, or its name
    standbys: list[Address] = []
    found_at: Address | None = None  # where that name last led
    fleet: str = ""  # A worker has its broker's public key and an admission, and no token.
    admission: bytes = b""

    @property
    def has_a_fleet(self) -> bool:
        return bool(self.token or self.fleet)

    def proof(self) -> Token | None:
        """What to show the broker."""
        if self.token:
            return Token.parse(self.token)
        return Token(Role.WORKER, self.fleet, self.admission) if self.fleet else None

    def joined_by(self, token: Token) -> "Credentials":
        if token.role is not Role.WORKER:
            return replace(self, token=token.text())
        own = admission(token.secret, self.keys.public)
        return replace(self, token="", fleet=token.broker, admission=own)


class Whereabouts(NamedTuple):
    """Three fields of `Credentials`."""

    broker: Address
    found_at: Address
    standbys: list[Address]


def _path(folder: Path) -> Path:
    return folder / "credentials.json"


def find(folder: Path) -> Credentials | None:
    try:
        data = _path(folder).read_bytes()
        if msgspec.json.decode(data, type=_Versioned).format > FORMAT:
            raise Error(f"{_path(folder)} is from a later zmr; upgrade this one")
        return msgspec.json.decode(data, type=Credentials)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise Error(f"{_path(folder)} is damaged ({error}); delete it and join again") from None


def load(folder: Path) -> Credentials:
    """A new key is made the first time."""
    if (found := find(folder)) is None:
        save(folder, found := Credentials(FORMAT, Keys.new()))
    return found


def save(folder: Path, credentials: Credentials) -> None:
    with home.writing_in(folder):
        home.write_whole(_path(folder), msgspec.json.encode(credentials))


def note(folder: Path, token: Token | None, whereabouts: Whereabouts) -> None:
    """Once a broker has answered, keep where it and its standbys are, and the token, if given."""
    with suppress(OSError, Error):  # these only save time later
        old = load(folder)
        new = replace(old.joined_by(token) if token else old, **whereabouts._asdict())
        if new != old:
            save(folder, new)
