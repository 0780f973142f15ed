import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import msgpack

from zmr.core.channel import Channel, Malformed
from zmr.protocol import limits
from zmr.protocol.envelope import Envelope, Heartbeat, Page
from zmr.protocol.messages import AdminReply
from zmr.store.zstd import zstd


def exchange(messages, *, round_trip=0.01, is_lost=lambda: False):
    """Gives what arrived, the sizes of the frames, and the sender."""
    sender, receiver = Channel(AdminReply), Channel(AdminReply)
    arrived, sizes, now = [], [], 0
    for message in messages:
        sender.send(message)
    for _ in range(300):
        for source, target in [(sender, receiver), (receiver, sender)]:
            frames = list(map(msgpack.encode, source.flush(now, beat=source is sender)))
            now += round_trip / 2
            sizes += map(len, frames)
            for frame in frames:
                if not is_lost():
                    arrived += target.receive(msgpack.decode(frame, type=Envelope[AdminReply]), now)
    return arrived, sizes, sender


def noise(sizes):
    return [AdminReply(number, random.randbytes(size)) for number, size in enumerate(sizes)]


@given(st.lists(st.integers(0, 3000) | st.integers(0, 300_000), max_size=8))
def test_messages_of_any_size_arrive_in_order_in_small_frames(sizes):
    arrived, frames, sender = exchange(messages := noise(sizes))
    assert arrived == messages
    assert max(frames) < limits.LARGEST_PAGE + 100
    assert sender.is_clear


@given(st.integers())
def test_a_lost_frame_costs_only_its_own_message(seed):
    rng = random.Random(seed)
    messages = noise([5000, 10] * 20)
    arrived, _, sender = exchange(messages, is_lost=lambda: rng.random() < 0.05)
    assert arrived == [messages[message.number] for message in arrived]
    assert len(arrived) > 20
    assert sender.is_clear


def test_little_is_sent_until_it_is_acknowledged_yet_a_heartbeat_always_goes():
    channel = Channel()
    channel.send(*noise([limits.MB]))
    assert sum(len(frame.page.data) for frame in channel.flush(0)) <= limits.UNACKNOWLEDGED
    [frame] = channel.flush(1, beat=True)
    assert len(msgpack.encode(frame)) < 20
    assert not channel.is_clear


def test_the_round_trip_is_measured():
    assert exchange([], round_trip=0.7)[2].round_trip == pytest.approx(0.7, abs=0.001)


def test_pages_are_not_decompressed_past_the_limit():
    bomb = zstd.compress(msgpack.encode(AdminReply(0, bytes(limits.MAX_MESSAGE))))
    heartbeat = Heartbeat(number=1, heard=0, held=0, wants_answer=False)
    page = Page(data=bomb, is_first=True, is_last=True)
    with pytest.raises(Malformed):
        Channel(AdminReply).receive(Envelope("", 0, [], heartbeat, page), 0)


def test_a_window_whose_frames_were_all_lost_asks_for_an_answer():
    broker, car = Channel(AdminReply), Channel(AdminReply)
    for message in noise([2000] * 4):
        broker.send(message)
    broker.flush(0)
    broker.receive(*car.flush(15, beat=True), 15)
    car.receive(*broker.flush(15), 15)
    broker.receive(*car.flush(15), 15)
    assert broker.flush(15)[0].messages
