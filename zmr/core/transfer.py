"""The one way to move bytes: the reader asks a blob's holder for it, a window at a time.

The reader alone remembers anything. So any message may be lost, and a download can go on from any
holder of the same bytes. All that is wanted from one holder shares a *line*, whose window of
requests grows while answers come promptly and shrinks when they queue. A line that falls silent is
dialled again from the last byte that arrived, and after 8 s its downloads fail. Both times are
longer by the leeway of the two ends' links.

The nodes of a local cluster share a disk, so there the holder of a large blob says where it lies,
and the reader links to that file.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import NamedTuple

from zmr.protocol import limits, tickets
from zmr.protocol.commands import Log, Redial, SendToPeer
from zmr.protocol.messages import BetweenPeers, BlobChunk, BlobMissing, BlobNearby, ChunkRequest
from zmr.protocol.model import Blob, Cause, Fault, NodeId, Peer, Source
from zmr.store.blob_store import BlobStore
from zmr.store.blobs import Damaged, NoRoom
from zmr.store.zstd import zstd

BlobKey = tuple[str, bytes]  # a job and a digest
NO_WAY = ", directly or through the relay; try `zmr doctor`"
_OVERHEAD = 200  # of asking for a chunk, in bytes
_WORTH_ASKING = 16 * limits.KB


class Arrival(NamedTuple):
    job: str
    blob: Blob
    fault: Fault | None


@dataclass(slots=True)
class _Download:
    job: str
    source: Source
    line: "_Line"
    asked: int


class _Request(NamedTuple):
    when: float
    size: int
    in_flight: int  # just after it: all that must arrive by the time that it is answered


@dataclass
class _Line:
    """What is wanted from one holder."""

    peer: Peer
    window: int
    heard: float
    dialled: float = 0
    patience: float = limits.REDIAL
    quickest: float = limits.UNREACHABLE
    redial: bool = False
    rate: float = 0  # bytes a second
    downloads: dict[BlobKey, _Download] = field(default_factory=dict)
    unasked: OrderedDict[BlobKey, _Download] = field(default_factory=OrderedDict)
    asked: deque[_Request] = field(default_factory=deque)
    in_flight: int = 0


class Transfers:
    def __init__(self, store: BlobStore, ticket_key: bytes, *, compress: bool) -> None:
        self.removed: Container[NodeId] = ()
        self.is_relayed: Callable[[NodeId], bool] = lambda peer: False  # The sockets know.
        self.shares_disk = False  # with every peer
        self.round_trip = 0.0  # this node's own, to the broker
        self.sent: dict[str, int] = {}  # bytes, by job
        self.received: dict[str, int] = {}
        self.readers: dict[NodeId, float] = {}  # when each last asked
        self._store = store
        self._ticket_key = ticket_key
        self._compress = compress
        self._lines: dict[NodeId, _Line] = {}
        self._downloads: dict[BlobKey, _Download] = {}
        self._commands: list[SendToPeer | Redial | Log] = []
        self._arrived: list[Arrival] = []
        self._busy = 0  # lines

    @property
    def idle(self) -> bool:
        return not self._downloads

    def is_fetching(self, job: str, digest: bytes) -> bool:
        """Or has just ended, and `arrivals` has yet to say so."""
        ended = any(each.job == job and each.blob.digest == digest for each in self._arrived)
        return ended or (job, digest) in self._downloads

    def want(self, job: str, source: Source, peer: Peer, now: float) -> None:
        """Fetch a blob, going on from whatever part of it has come before."""
        if old := self._downloads.get(key := (job, source.blob.digest)):
            if old.line.peer.address == peer.address and old.source.ticket == source.ticket:
                return
            self.cancel(*key)
        if (line := self._lines.get(peer.id)) is None:
            line = self._lines[peer.id] = _Line(peer, limits.FIRST_WINDOW, now)
        if not line.downloads:
            line.heard = now
        has_moved = line.peer.address != peer.address
        line.peer = peer
        if has_moved and line.asked:
            self._start_over(line, now)
        download = _Download(job, source, line, self._store.received(job, source.blob))
        self._downloads[key] = line.downloads[key] = line.unasked[key] = download

    def cancel(self, job: str, digest: bytes) -> None:
        if download := self._downloads.pop(key := (job, digest), None):
            del download.line.downloads[key]
            download.line.unasked.pop(key, None)

    def note_restart(self, holder: NodeId, now: float) -> None:
        """What was asked of it before will get no answer."""
        if line := self._lines.get(holder):
            self._start_over(line, now)

    def drop(self, job: str) -> int:
        """Forget a job, and say how many of its bytes were sent."""
        for key in [key for key in self._downloads if key[0] == job]:
            self.cancel(*key)
        self.received.pop(job, None)
        return self.sent.pop(job, 0)

    def handle(self, peer: Peer, message: BetweenPeers, now: float) -> None:
        if peer.id in self.removed:
            self._refuse(peer, "a removed key")
        elif isinstance(message, ChunkRequest):
            self._serve(peer, message, now)
        elif line := self._lines.get(peer.id):
            self._adapt(line, now)
            if not (download := line.downloads.get((message.job, message.digest))):
                return
            if isinstance(message, BlobNearby):
                self._link(download, message, now)
            else:
                self._take(download, message, now)

    def arrivals(self, of: Container[str] | None = None) -> list[Arrival]:
        """The downloads that have ended, well or not, since the last call: all, or some jobs'."""
        arrived = self._arrived
        self._arrived = []
        if of is None:
            return arrived
        self._arrived = [arrival for arrival in arrived if arrival.job not in of]
        return [arrival for arrival in arrived if arrival.job in of]

    def step(self, now: float) -> list[SendToPeer | Redial | Log]:
        self._busy = sum(bool(line.downloads) for line in self._lines.values())
        # In a crowd every answer is slow, and dialling again would only make it slower.
        crowded = min(self._busy / 10, limits.UNREACHABLE / 2)
        calling = 0  # lines that have yet to get an answer
        for line in list(self._lines.values()):
            leeway = limits.leeway(self.round_trip + line.peer.round_trip)
            if line.downloads and not line.rate:
                calling += 1
            if not line.downloads:
                if now - line.heard > limits.REDIAL + leeway:
                    del self._lines[line.peer.id]
            elif not line.rate and calling > limits.CALLING:
                line.heard = now  # its turn will come
            elif now - line.heard > limits.UNREACHABLE + 2 * leeway:
                for download in list(line.downloads.values()):
                    self._end(download, Cause.UNREACHABLE, "no answer")
                self._commands.append(Redial(line.peer))
            else:
                if now - max(line.heard, line.dialled) > max(line.patience, crowded) + leeway:
                    self._start_over(line, now)
                self._ask(line, now)
        if self.readers and now - next(iter(self.readers.values())) > limits.HEARTBEAT:
            del self.readers[next(iter(self.readers))]
        commands = self._commands
        self._commands = []
        return commands

    # The holder's side

    def offer(self, job: str, blob: Blob, *, reader: NodeId) -> Source:
        """For mail, in which the holder is always the sender."""
        ticket = tickets.issue(self._ticket_key, reader=reader, job=job, digest=blob.digest)
        return Source(blob, holder=0, ticket=ticket)

    def _serve(self, peer: Peer, want: ChunkRequest, now: float) -> None:
        key = self._ticket_key
        if not tickets.valid(want.ticket, key, reader=peer.id, job=want.job, digest=want.digest):
            self._refuse(peer, "a fetch without its ticket")
            return
        if want.redial:
            self._commands.append(Redial(peer))
        may_link = want.nearby and self.shares_disk
        if may_link and (extents := self._store.linkable(want.job, want.digest)):
            nearby = BlobNearby(job=want.job, digest=want.digest, extents=extents)
            self._commands.append(SendToPeer(peer, nearby))
            return
        try:
            data = self._store.read(want.job, want.digest, want.start, want.size)
        except Damaged:
            self._commands.append(SendToPeer(peer, BlobMissing(want.job, want.digest)))
            return
        packed = zstd.compress(data, 1) if want.compress and len(data) > 200 else data
        pays = len(packed) < 0.9 * len(data)
        chunk = BlobChunk(
            job=want.job,
            digest=want.digest,
            start=want.start,
            data=memoryview(packed if pays else data),
            compressed=pays,
        )
        self._commands.append(SendToPeer(peer, chunk))
        self.sent[want.job] = self.sent.get(want.job, 0) + len(chunk.data)
        self.readers.pop(peer.id, None)
        self.readers[peer.id] = now

    def _refuse(self, peer: Peer, reason: str) -> None:
        facts: dict[str, object] = {"reason": reason, "address": peer.address.host}
        self._commands.append(Log("warning", "refused", facts))

    # The reader's side

    def _ask(self, line: _Line, now: float) -> None:
        # A chunk is small enough that the time it takes doesn't look like a queue.
        most = max(_WORTH_ASKING, int(line.rate * limits.PROMPT_QUEUE / 2))
        most = min(most, line.window // 2, limits.MAX_CHUNK)
        while line.unasked and line.in_flight + most // 2 <= line.window:
            key, download = next(iter(line.unasked.items()))
            blob = download.source.blob
            ticket = download.source.ticket
            if (size := min(blob.size - download.asked, most)) > 0:
                compress = self._compress and line.rate < limits.FAST_LINK
                want = ChunkRequest(
                    job=download.job,
                    digest=blob.digest,
                    ticket=ticket,
                    start=download.asked,
                    size=size,
                    compress=compress,
                    redial=line.redial,
                    nearby=self.shares_disk and blob.size > limits.SMALL_BLOB,
                )
                self._commands.append(SendToPeer(line.peer, want))
                line.redial = False
                line.in_flight += size + _OVERHEAD
                line.asked.append(_Request(now, size + _OVERHEAD, line.in_flight))
                download.asked += size
            if download.asked >= blob.size:
                del line.unasked[key]

    def _adapt(self, line: _Line, now: float) -> None:
        """Keep a little queued on the way, and the same for every holder.

        With more, the requests wait behind the data, packets drop, and links fall idle.
        """
        if not line.asked:
            return
        when, size, in_flight = line.asked.popleft()
        line.quickest = min(line.quickest, delay := now - when)
        waited = delay - line.quickest
        slack = limits.PROMPT_QUEUE + line.quickest / 10
        window = line.window + int(size * max(1 - waited / slack, -0.5))
        # A lost packet holds up all that follow it for a round trip or two, which is no queue.
        distance = min(self.round_trip + line.peer.round_trip, line.quickest)
        if waited < limits.SLUGGISH_QUEUE + 2 * distance:
            window = max(window, min(line.window + size // 2, limits.QUEUED // (self._busy or 1)))
        line.rate = in_flight / (delay + limits.PROMPT_QUEUE)
        line.in_flight -= size
        line.window = min(max(window, limits.LEAST_WINDOW), limits.MOST_WINDOW)
        line.patience = min(limits.REDIAL + 2 * delay, limits.UNREACHABLE / 2)

    def _start_over(self, line: _Line, now: float) -> None:
        self._commands.append(Redial(line.peer))
        line.dialled = now
        line.redial = True
        line.patience = min(1.5 * line.patience, limits.UNREACHABLE / 3)
        line.window = max(limits.LEAST_WINDOW, min(line.window, limits.FIRST_WINDOW) // 2)
        line.asked.clear()
        line.in_flight = 0
        line.unasked = OrderedDict(line.downloads)
        for download in line.downloads.values():
            download.asked = self._store.received(download.job, download.source.blob)

    def _link(self, download: _Download, message: BlobNearby, now: float) -> None:
        job = download.job
        blob = download.source.blob
        if not self.shares_disk:
            return
        download.line.heard = now
        if self._store.link(job, blob, message.extents):
            self.received[job] = self.received.get(job, 0) + blob.size
            self._end(download)
        else:  # Not every file system has links.
            self.shares_disk = False
            for line in self._lines.values():
                self._start_over(line, now)

    def _take(self, download: _Download, message: BlobChunk | BlobMissing, now: float) -> None:
        job = download.job
        blob = download.source.blob
        try:
            if isinstance(message, BlobMissing):
                raise Damaged("its holder can't read it")
            if message.start != (got := self._store.received(job, blob)) or not message.data:
                return
            data: bytes | memoryview = message.data
            if message.compressed:
                data = zstd.ZstdDecompressor().decompress(data, limits.MAX_CHUNK)
            self._store.receive(job, blob, data)
        except (Damaged, zstd.ZstdError) as error:
            self._end(download, Cause.DAMAGED, str(error))
        except NoRoom as error:
            self._end(download, Cause.UNFIT, str(error))
        else:
            download.line.heard = now
            self.received[job] = self.received.get(job, 0) + len(data)
            download.asked = max(download.asked, got + len(data))
            if self._store.get(job, blob.digest):
                self._end(download)

    def _end(self, download: _Download, cause: Cause | None = None, error: str = "") -> None:
        blob = download.source.blob
        holder = download.line.peer.id
        self.cancel(download.job, blob.digest)
        fault = None if cause is None else Fault(cause, error, holder=holder, digest=blob.digest)
        self._arrived.append(Arrival(download.job, blob, fault))

    def check(self) -> None:
        on_lines = {key for line in self._lines.values() for key in line.downloads}
        assert on_lines == self._downloads.keys()
        for line in self._lines.values():
            assert line.unasked.keys() <= line.downloads.keys()
            assert line.in_flight == sum(request.size for request in line.asked)
        assert all(job in self._store.jobs for job, _ in self._downloads)
