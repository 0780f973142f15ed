"""One frame on a socket. Every release must be able to read its first three fields."""

from typing import Annotated, Generic, TypeVar

from msgspec import DecodeError, Meta

from zmr.protocol.model import Count, Port, Wire

M = TypeVar("M")
UNREADABLE = (DecodeError, RecursionError, UnicodeError)  # what decoding may raise


class Heartbeat(Wire, kw_only=True):
    """Every frame to or from a broker has one. It also acknowledges, and times the link."""

    number: Count
    heard: Count  # the last number that came the other way
    held: Count  # microseconds since then
    wants_answer: bool


class Page(Wire, kw_only=True):
    """A piece of one large message, which is compressed as a whole."""

    data: bytes
    is_first: bool
    is_last: bool


class Opening(Wire):
    """How a report begins, in any release."""

    kind: str
    session: Count


class Envelope(Wire, Generic[M]):
    """The sender's key comes from the connection, never from here."""

    suffix: Annotated[str, Meta(max_length=16)]
    port: Port  # of the sender's inbox
    messages: list[M]
    heartbeat: Heartbeat | None = None
    page: Page | None = None
