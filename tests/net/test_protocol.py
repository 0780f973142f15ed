"""What lets machines of different releases talk."""

import json
from pathlib import Path

import pytest
from msgspec import inspect, msgpack

from zmr.membership import parse_address
from zmr.protocol import mail
from zmr.protocol.envelope import Envelope
from zmr.protocol.messages import VERSION, BetweenPeers, FromBroker, Refused, ToBroker

PINNED = Path(__file__).parent.parent / "stored" / f"protocol-{VERSION}.json"


def shapes():
    """For each struct, its fields in order: a name, a type, and whether it may be left out."""
    found = {}

    def describe(kind):
        if isinstance(kind, inspect.StructType | inspect.NamedTupleType):
            name = getattr(kind.cls, "__origin__", kind.cls).__name__
            fields = [(each.name, describe(each.type), not each.required) for each in kind.fields]
            found[name] = [" ".join([*each[:2], *["optional"] * each[2]]) for each in fields]
            if isinstance(kind, inspect.NamedTupleType):
                found[name].append("and no more")
            return name
        if isinstance(kind, inspect.EnumType):
            found[kind.cls.__name__] = [*(str(each.value) for each in kind.cls), "and no more"]
            return kind.cls.__name__
        parts = [getattr(kind, part, None) for part in ("key_type", "value_type", "item_type")]
        parts += getattr(kind, "types", ())
        inner = ",".join(describe(part) for part in parts if part)
        return type(kind).__name__.removesuffix("Type") + (f"[{inner}]" if inner else "")

    letters = mail.CarReport | mail.CarOrders | mail.Question | mail.Reply
    for kind in (ToBroker, FromBroker, BetweenPeers, letters, Envelope[int]):
        describe(inspect.type_info(kind))
    return found


def test_within_one_version_a_message_only_gains_optional_fields():
    """For any other change, raise `VERSION`, and write `shapes()` to a new file."""
    now = shapes()
    for name, fields in json.loads(PINNED.read_text()).items():
        assert now[name][: len(fields)] == fields
        assert all(field.endswith(" optional") for field in now[name][len(fields) :])


def test_the_first_release_can_say_hello_and_read_its_refusal():
    machine = ["ada", 1, ["trips"], "3.11", "none", "0.1.0"]
    frame = msgpack.encode(
        ["", 7471, [["Ping", "~"], ["Hello", 1, 7, "worker", b"", b"", machine]]]
    )
    _, hello = msgpack.decode(frame, type=Envelope[ToBroker]).messages
    assert (hello.version, hello.machine.version) == (1, "0.1.0")
    refusal = msgpack.decode(msgpack.encode(Envelope("", 0, [Refused("why", is_mismatch=True)])))
    assert refusal[2][0][:3] == ["Refused", "why", None]


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("10.0.0.1", ("10.0.0.1", 7470)),
        (" depot.example:80\n", ("depot.example", 80)),
        ("fd00::1", ("fd00::1", 7470)),
        ("[fd00::1]", ("fd00::1", 7470)),
        ("[fe80::1%wlan0]:80", ("fe80::1%wlan0", 80)),
    ],
)
def test_a_brokers_address_is_read(text, address):
    assert parse_address(text) == address


@pytest.mark.parametrize("text", ["", "a:", "a:0", "a:65536", "tcp://a:1", "[a]:1", "a:1:2", "a b"])
def test_what_is_no_address_is_refused(text):
    with pytest.raises(ValueError, match="HOST:PORT"):
        parse_address(text)
