"""One end of a connection between a node and a broker: its heartbeats, its pages and its pace.

Every frame has a `Heartbeat`, and no frame is large. A large message is cut into pages, and only a
few of those are on their way at once. So the other end keeps hearing from this one however much
there is to say, and the link's queue stays short for everyone else on it.

Each heartbeat acknowledges the last that came the other way, which also measures the round trip.
Nothing is sent twice here. If a frame is lost then so is its message, as any message may be.

The cores restate things until they are answered. They do so only while the channel `is_clear`, so
copies never pile up behind a slow link.
"""

import math
from collections import deque
from functools import cache
from typing import Any, Generic, NamedTuple

from msgspec import Raw, msgpack

from zmr.protocol import limits
from zmr.protocol.envelope import UNREADABLE, Envelope, Heartbeat, M, Page
from zmr.protocol.messages import Message
from zmr.store.zstd import zstd

_SAMPLES = 7  # The round trip is their median, so that one stall doesn't look like distance.
_PROMPT = 0.1  # The window grows while pages queue for less than this and a round trip.
_BACKLOG = 1024  # messages that may wait, or frames that may be unacknowledged
_PAGES_IN_WINDOW = 8
_LONGEST_LULL = 5.0

_encode = msgpack.Encoder().encode


class Malformed(Exception):
    """Some pages don't add up to a message."""


class _Sent(NamedTuple):
    number: int
    when: float
    total: int  # bytes, up to and including this frame's


@cache
def _decoder(messages: Any) -> msgpack.Decoder[Any]:
    return msgpack.Decoder(messages)


class Channel(Generic[M]):
    def __init__(self, incoming: Any = Message, *, paged: bool = True) -> None:
        """`incoming` is the type of what arrives. A local cluster has no need of pages."""
        self.round_trip = 0.0
        self.heard_at = -math.inf
        self.lull_until = 0.0  # A large message is followed by a pause in mere repetition.
        self._incoming = incoming
        self._page = limits.PAGE if paged else limits.MAX_MESSAGE
        self._least_window = limits.UNACKNOWLEDGED if paged else limits.MAX_MESSAGE
        self._window = self._least_window
        self._waiting: deque[bytes] = deque(maxlen=_BACKLOG)
        self._unsent = memoryview(b"")  # of a large message
        self._unacknowledged: deque[_Sent] = deque(maxlen=_BACKLOG)
        self._sent = 0  # bytes
        self._acknowledged = 0
        self._number = 0
        self._heard = 0
        self._pages: bytearray | None = None  # those that have come of a large message
        self._owes_answer = False
        self._samples: deque[float] = deque(maxlen=_SAMPLES)
        self._quickest = math.inf
        self._paging_since: float | None = None
        self._paged_at = -math.inf

    @property
    def has_room(self) -> bool:
        """Nothing large is on its way out."""
        return not self._unsent and self._sent - self._acknowledged <= self._least_window

    @property
    def is_clear(self) -> bool:
        """Nor on its way in, which might be the answer to all that would be said."""
        return self._pages is None and self.has_room

    def send(self, message: Message) -> None:
        self._waiting.append(_encode(message))

    def flush(self, now: float, *, ask: bool = False, beat: bool = False) -> list[Envelope[Raw]]:
        """With `ask`, whatever goes wants an answer. With `beat`, something goes in any case."""
        frames = []
        while (self._unsent or self._waiting) and self._sent - self._acknowledged < self._window:
            frames.append(self._next_frame(now, ask=ask))
        if not frames and (beat or self._owes_answer):
            # If frames were lost, only an answer to this one can open the window again.
            wants_answer = beat or bool(self._unsent or self._waiting)
            frames.append(Envelope("", 0, [], self._heartbeat(now, wants_answer=wants_answer)))
        self._owes_answer = False
        return frames

    def _next_frame(self, now: float, *, ask: bool) -> Envelope[Raw]:
        if self._unsent or len(self._waiting[0]) > self._page:
            page = self._next_page(now)
            self._sent += len(page.data)
            return Envelope("", 0, [], self._heartbeat(now, wants_answer=True), page)
        messages = []
        size = 0
        while self._waiting and size + len(self._waiting[0]) <= self._page:
            size += len(self._waiting[0])
            messages.append(Raw(self._waiting.popleft()))
        self._sent += size
        is_filling = self._sent - self._acknowledged > self._least_window / 2
        return Envelope("", 0, messages, self._heartbeat(now, wants_answer=ask or is_filling))

    def _next_page(self, now: float) -> Page:
        is_first = not self._unsent
        if is_first:
            self._unsent = memoryview(zstd.compress(self._waiting.popleft(), 1))
            if now - self._paged_at > limits.LATE:
                # The link may not be what it was.
                self._window = self._least_window
                self._quickest = self.round_trip or math.inf
        size = min(max(self._window // _PAGES_IN_WINDOW, self._page), limits.LARGEST_PAGE)
        data = bytes(self._unsent[:size])
        self._unsent = self._unsent[size:] or memoryview(b"")
        self._note_page(now)
        return Page(data=data, is_first=is_first, is_last=not self._unsent)

    def _heartbeat(self, now: float, *, wants_answer: bool) -> Heartbeat:
        self._number += 1
        self._unacknowledged.append(_Sent(self._number, now, self._sent))
        held = int((now - self.heard_at) * 1e6) if self._heard else 0
        return Heartbeat(
            number=self._number, heard=self._heard, held=held, wants_answer=wants_answer
        )

    def receive(self, envelope: Envelope[M], now: float) -> list[M]:
        """Gives the messages that are now whole. Raises `Malformed`."""
        self.heard_at = now
        if (heartbeat := envelope.heartbeat) is None:
            return envelope.messages
        if heartbeat.number != self._heard + 1:
            self._pages = None
        self._heard = heartbeat.number
        self._owes_answer = self._owes_answer or heartbeat.wants_answer
        self._take_acknowledgement(heartbeat, now)
        messages = self._take_page(envelope.page, now) if envelope.page else envelope.messages
        if self._paging_since is not None and self.is_clear:
            self.lull_until = now + min(2 * (now - self._paging_since), _LONGEST_LULL)
            self._paging_since = None
        return messages

    def _take_acknowledgement(self, heartbeat: Heartbeat, now: float) -> None:
        latest = None
        while self._unacknowledged and self._unacknowledged[0].number <= heartbeat.heard:
            latest = self._unacknowledged.popleft()
        if latest is None:
            return
        sample = min(max(now - latest.when - heartbeat.held / 1e6, 0), limits.LONGEST_ROUND_TRIP)
        self._samples.append(sample)
        self.round_trip = sorted(self._samples)[(len(self._samples) - 1) // 2]
        self._quickest = min(self._quickest, sample)
        arrived = latest.total - self._acknowledged
        self._acknowledged = latest.total
        if self._unsent or self._waiting:
            is_prompt = sample < 2 * self._quickest + _PROMPT
            window = self._window + (arrived if is_prompt else -arrived // 2)
            self._window = min(max(window, self._least_window), limits.MOST_UNACKNOWLEDGED)

    def _take_page(self, page: Page, now: float) -> list[M]:
        self._note_page(now)
        if page.is_first:
            self._pages = bytearray()
        if (pages := self._pages) is None:
            return []
        pages += page.data
        if not page.is_last and len(pages) <= limits.MAX_MESSAGE:
            return []
        self._pages = None
        try:
            whole = zstd.ZstdDecompressor().decompress(pages, limits.MAX_MESSAGE)
            return [_decoder(self._incoming).decode(whole)]
        except (zstd.ZstdError, *UNREADABLE) as error:
            raise Malformed(str(error)) from None

    def _note_page(self, now: float) -> None:
        self._paged_at = now
        if self._paging_since is None:
            self._paging_since = now
