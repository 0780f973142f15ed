"""How far an owner may read its inputs ahead of the maps."""

from collections import deque

from zmr.protocol import limits
from zmr.protocol.model import Split

_SPLITS_PER_SLOT = 3  # that are always allowed, however large they are


class FeedWindow:
    def __init__(self) -> None:
        self.fed = 0
        self._sizes: deque[int] = deque()  # of the splits that aren't yet known to be mapped

    def add(self, split: Split) -> None:
        self.fed += 1
        self._sizes.append(split.blob.size)

    def has_room(self, *, mapped: int, slots: int) -> bool:
        while len(self._sizes) > max(self.fed - mapped, 0):
            self._sizes.popleft()
        ahead = len(self._sizes)
        if ahead < _SPLITS_PER_SLOT * slots:
            return True
        return ahead < limits.FEED_AHEAD_SPLITS and sum(self._sizes) < limits.FEED_AHEAD_BYTES
