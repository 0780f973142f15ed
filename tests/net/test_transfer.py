import heapq
import random
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from zmr.core.transfer import Transfers
from zmr.protocol import limits, tickets
from zmr.protocol.commands import Log, SendToPeer
from zmr.protocol.messages import BlobChunk
from zmr.protocol.model import Address, Cause, FileRange, Peer, Source
from zmr.store import blobs
from zmr.store.blob_store import BlobStore
from zmr.store.zstd import zstd

HOLDER, READER = (Peer(name, name, Address("", 0)) for name in ("holder", "reader"))


class Pair:
    def __init__(self, folder, extent, ticket=None):
        self.stores = BlobStore(folder / "holder"), BlobStore(folder / "reader")
        self.holder, self.reader = (Transfers(s, b"seal", compress=True) for s in self.stores)
        self.local = blobs.hold([extent])
        for store in self.stores:
            store.open("a")
        self.stores[0].put("a", self.local)
        ticket = ticket or tickets.issue(
            b"seal", reader="reader", job="a", digest=self.local.blob.digest
        )
        self.reader.want("a", Source(self.local.blob, 0, ticket), HOLDER, 0)
        self.carried, self.logs = 0, []

    def finish(self, link=lambda messages: messages, turn=0.05):
        for tick in range(100_000):
            now = tick * turn
            for sender, name, to in (
                (self.reader, READER, self.holder),
                (self.holder, HOLDER, self.reader),
            ):
                commands = sender.step(now)
                self.logs += [command for command in commands if isinstance(command, Log)]
                for message in link([c.message for c in commands if isinstance(c, SendToPeer)]):
                    self.carried += len(getattr(message, "data", b""))
                    to.handle(name, message, now)
            if arrived := self.reader.arrivals():
                return arrived[0].fault
        raise AssertionError("the transfer never ended")

    def over(self, rate, latency):
        """Fetch through a link's queue. Gives the seconds, and the longest wait in that queue."""
        now, free, longest, coming = 0, 0, 0, []
        while not self.reader.arrivals():
            for post in self.reader.step(now):
                self.holder.handle(READER, post.message, now)
            for post in self.holder.step(now):
                self.carried += len(post.message.data)
                free = max(free, now) + len(post.message.data) / rate
                longest = max(longest, free - now) if now > 3 else 0
                heapq.heappush(coming, (free + latency, post.message.start, post.message))
            now, _, chunk = heapq.heappop(coming)
            self.reader.handle(HOLDER, chunk, now)
        return now, longest

    def copy(self):
        return self.stores[1].read("a", self.local.blob.digest, 0, self.local.blob.size)


@given(st.integers(), st.integers(1, 600_000))
def test_a_blob_arrives_whole_over_a_link_that_loses_and_repeats(tmp_path_factory, seed, size):
    rng = random.Random(seed)
    pair = Pair(tmp_path_factory.mktemp("blobs"), data := rng.randbytes(size))
    copies = lambda: rng.choices([0, 1, 2], [1, 18, 1])[0]  # noqa: E731
    assert pair.finish(lambda messages: [m for m in messages for _ in range(copies())]) is None
    assert pair.copy() == data


def test_text_is_compressed_and_noise_is_not(tmp_path):
    text, noise = Pair(tmp_path, b"brake " * 100_000), Pair(tmp_path, random.randbytes(600_000))
    for pair in (text, noise):
        pair.over(1e6, 0.02)
    assert (text.carried < 10_000, noise.carried) == (True, 600_000)


def test_nothing_is_compressed_for_long_on_a_fast_link(tmp_path):
    (pair := Pair(tmp_path, bytes(20 * limits.MB))).over(1e9, 0.0001)
    assert pair.carried > 19 * limits.MB


def test_a_fast_link_looks_fast_though_its_chunks_are_read_in_batches(tmp_path):
    pair, sent = Pair(tmp_path, bytes(20 * limits.MB)), []
    assert pair.finish(lambda messages: sent.extend(messages) or messages, turn=0.001) is None
    assert sum(isinstance(message, BlobChunk) for message in sent) < 100
    assert pair.carried > 19 * limits.MB


@pytest.mark.parametrize(
    ("rate", "latency", "queue"), [(3e4, 0.1, 0.7), (2.5e6, 0.001, 0.05), (2.5e6, 0.2, 0.2)]
)
def test_a_link_is_kept_busy_and_its_queue_short(tmp_path, rate, latency, queue):
    seconds, longest = Pair(tmp_path, random.randbytes(int(20 * rate))).over(rate, latency)
    assert seconds < 25
    assert longest < queue


def test_a_crowd_of_holders_is_dialled_a_few_at_a_time(tmp_path):
    reader, dialled = Pair(tmp_path, b"0").reader, []
    for number in range(1, 30):
        peer = Peer(str(number), "", Address("", number))
        reader.want("a", Source(blobs.hold([b"%d" % number]).blob, 0, b""), peer, 0)
    for now in range(30):  # so the last have waited far longer than a holder may be silent
        posts = reader.step(now)
        assert len(posts) <= limits.CALLING
        for peer, want in posts:
            dialled.append(peer)
            data = memoryview(b"%d" % peer.address.port)
            reader.handle(
                peer, BlobChunk(job="a", digest=want.digest, start=0, data=data), now + 0.5
            )
    assert len(dialled) == 30
    assert [arrived.fault for arrived in reader.arrivals()] == [None] * 30


def test_no_more_than_a_window_is_asked_of_a_silent_holder(tmp_path):
    wants = [c.message for c in Pair(tmp_path, bytes(10 * limits.MB)).reader.step(0)]
    assert sum(want.size for want in wants) <= limits.FIRST_WINDOW


@pytest.mark.parametrize("damage", [b"x" * 100_000, b"cut"])
def test_a_damaged_blob_is_noticed(tmp_path, damage):
    (path := tmp_path / "blob").write_bytes(bytes(100_000))
    pair = Pair(tmp_path, FileRange(bytes(path), 0, 100_000))
    path.write_bytes(damage)
    assert pair.finish().cause is Cause.DAMAGED
    assert pair.stores[1].get("a", pair.local.blob.digest) is None


def test_a_fetch_with_another_readers_ticket_gets_nothing(tmp_path):
    digest = blobs.hold([b"private"]).blob.digest
    pair = Pair(
        tmp_path, b"private", tickets.issue(b"seal", reader="other", job="a", digest=digest)
    )
    assert pair.finish().cause is Cause.UNREACHABLE
    assert pair.carried == 0
    assert pair.logs[0].facts["reason"] == "a fetch without its ticket"


def test_a_chunk_is_not_decompressed_past_the_limit(tmp_path, monkeypatch):
    pair, sizes = Pair(tmp_path, b"small"), []
    bomb = BlobChunk(
        job="a",
        digest=pair.local.blob.digest,
        start=0,
        data=memoryview(zstd.compress(bytes(1 << 27))),
        compressed=True,
    )
    monkeypatch.setattr(pair.stores[1], "receive", lambda *taken: sizes.append(len(taken[2])))
    pair.reader.handle(HOLDER, bomb, 0)
    assert sizes == [limits.MAX_CHUNK]


def test_a_blob_that_is_fetched_again_after_its_job_was_dropped_starts_afresh(tmp_path):
    data = bytes(range(256)) * 1000
    blob = blobs.name([data])
    store = BlobStore(tmp_path)
    for arrived in (data[:1000], data):
        store.drop("a")
        store.open("a")
        store.receive("a", blob, arrived)
    assert blobs.read_all(store.get("a", blob.digest)) == data


@pytest.mark.parametrize(
    ("holder_is_local", "has_links", "linked"),
    [(True, True, True), (True, False, False), (False, True, False)],
)
def test_only_a_local_cluster_links_to_a_file(
    tmp_path, monkeypatch, holder_is_local, has_links, linked
):
    (path := tmp_path / "output").write_bytes(data := random.Random(0).randbytes(200_000))
    pair = Pair(tmp_path, FileRange(bytes(path), 1000, 150_000))
    pair.reader.shares_disk = True
    pair.holder.shares_disk = holder_is_local
    if not has_links:
        monkeypatch.setattr("os.link", mock.Mock(side_effect=PermissionError))
    assert pair.finish() is None
    path.unlink()
    assert pair.copy() == data[1000:151_000]
    assert (pair.carried == 0) == linked
