"""CURVE keys, and the tokens that admit them to a fleet."""

import base64
import secrets
from typing import NamedTuple
from zlib import crc32

import zmq
from msgspec.structs import replace
from zmq.utils import z85

from zmr.protocol.messages import VERSION, Hello, Machine, Role
from zmr.version import __version__

_FORMAT = "zmr1"


class Keys(NamedTuple):
    public: str
    secret: str

    @classmethod
    def new(cls) -> "Keys":
        return cls(*(z85.decode(key).hex() for key in zmq.curve_keypair()))

    def __repr__(self) -> str:
        return f"Keys({self.public[:8]}...)"


def new_secret() -> bytes:
    return secrets.token_bytes(16)


class Token(NamedTuple):
    """Pins a broker's key, and lets the holder join it in one role."""

    role: Role
    broker: str
    secret: bytes

    def text(self) -> str:
        body = bytes.fromhex(self.broker) + self.secret
        body += crc32(body).to_bytes(4)[:2]
        return f"{_FORMAT}-{self.role}-{base64.b32encode(body).decode().lower()}"

    @classmethod
    def parse(cls, text: str) -> "Token":
        try:
            version, role, letters = text.strip().split("-")
            body = base64.b32decode(letters, casefold=True)
            token = cls(Role(role), body[:32].hex(), body[32:48])
            if version == _FORMAT and token.text() == text.strip():
                return token
        except ValueError:
            pass
        raise ValueError(
            "this is not a whole zmr token; run `zmr token ROLE` on the broker's machine, "
            "and copy all that it prints"
        )

    def __repr__(self) -> str:
        return f"Token({self.role})"


def hello(token: Token, machine: Machine) -> Hello:
    """A node's first words, with a session and a ticket key that no earlier process has used."""
    return Hello(
        version=VERSION,
        session=secrets.randbits(30),
        role=token.role,
        token=token.secret,
        ticket_key=new_secret(),
        machine=replace(machine, version=__version__),
    )
