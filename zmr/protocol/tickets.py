"""Tickets: leave for one reader to fetch one blob from one holder."""

from hashlib import blake2b
from hmac import compare_digest


def issue(ticket_key: bytes, *, reader: str, job: str, digest: bytes) -> bytes:
    """Sign with the holder's ticket key, which only the holder and the broker know."""
    return blake2b(f"{reader} {job} ".encode() + digest, key=ticket_key, digest_size=12).digest()


def valid(ticket: bytes, ticket_key: bytes, *, reader: str, job: str, digest: bytes) -> bool:
    return compare_digest(ticket, issue(ticket_key, reader=reader, job=job, digest=digest))


def for_relay(secret: str, *, stream: str, end: str) -> str:
    """Nobody without the broker's secret can guess it. It is text, to pass as a host's name."""
    return blake2b(f"{stream} {end}".encode(), key=secret.encode()[:64], digest_size=16).hexdigest()
