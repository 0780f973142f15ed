"""How much one job may print and log."""

from collections import Counter

from zmr.protocol import limits
from zmr.protocol.messages import LOG

_OVERHEAD = 20  # of each message, so that empty ones count too


class Allowance:
    def __init__(self, *, remote: bool) -> None:
        logged = limits.MAX_LOGGED_REMOTELY if remote else limits.MAX_LOGGED
        self._limits = {"print": limits.MAX_PRINTED, "log": logged}
        self._spent = Counter[str]()

    def spend(self, stream: int, text: str) -> list[tuple[int, str]]:
        """What to pass on: the text, until the limit is reached, and then one notice."""
        what = "log" if stream == LOG else "print"
        if (left := self._limits[what] - self._spent[what]) < 0:
            return []
        self._spent[what] += len(text) + _OVERHEAD
        if len(text) + _OVERHEAD <= left:
            return [(stream, text[: limits.MAX_PRINTED])]
        notice = f"(a job may {what} {self._limits[what] >> 10:,} KiB; the rest is dropped)\n"
        return [(2, notice)] if stream == LOG else [(stream, text[:left]), (stream, notice)]
