"""Tell whether a map's keys repeat, and so whether it pays to keep them.

A dict of many keys misses the processor's cache at every step, and so does sorting it. That is
worth it only if the keys come again. Otherwise a map writes a run whenever the cache is full.
"""

from collections.abc import Collection
from itertools import islice
from typing import Any

_RUN = 8192  # keys
_RUN_FOR_EACH_PARTITION = 256  # keys, below which a run would be mostly overhead
_SAMPLE = 1024  # keys
_OFTEN = 0.25
_STRIDE = 7  # Only one later key in so many is looked for in the sample.


class Repeats:
    def __init__(self, partitions: int) -> None:
        self.seen = False
        self.run = max(_RUN, _RUN_FOR_EACH_PARTITION * partitions)
        self._sampled = 0
        self._awaited: set[Any] = set()  # keys of the first run that no later run has had

    @property
    def are_rare(self) -> bool:
        """So far, and after at least one look."""
        return bool(self._sampled) and not self.seen

    def note(self, keys: Collection[Any], *, repeated: int) -> None:
        """Look at a run's worth of keys, of which so many are known to have come twice."""
        if self._sampled:
            self._awaited.difference_update(islice(keys, 0, None, _STRIDE))
        else:
            self._awaited = set(islice(keys, 0, None, len(keys) // _SAMPLE + 1))
            self._sampled = len(self._awaited)
        came_again = _STRIDE * (1 - len(self._awaited) / self._sampled)
        self.seen = max(came_again, repeated / len(keys)) >= _OFTEN
