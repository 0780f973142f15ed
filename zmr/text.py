"""Make users' text, and zmr's numbers, fit to show."""

import re
import reprlib
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import islice

NAMED = 20  # cars, in a status or an error
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_END_OF_TIME = 253_402_300_799
_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 160
_BRIEF.maxdict = _BRIEF.maxlist = _BRIEF.maxtuple = 12


def printable(text: str, limit: int = 1 << 20) -> str:
    """Spell out whatever a terminal would obey, and cut the middle out of a text past `limit`."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} ... {text[-limit // 2 :]}"
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str, limit: int = 1000) -> str:
    return printable(text, limit).replace("\n", "\\n").replace("\t", "\\t")


def brief(value: object) -> str:
    """A short `repr`, whatever the value's own does."""
    try:
        return one_line(_BRIEF.repr(value), 300)
    except Exception:
        return f"<{type(value).__name__}>"


def listed(names: Sequence[str], most: int = 150) -> str:
    """Some names, as a list that could be pasted into a program."""
    shown = [repr(name[:200]) for name in names[:most]]
    if len(names) > most:
        shown.append("...")
    return f"[{', '.join(shown)}]"


def some_of(names: Iterable[str]) -> str:
    first = list(islice(names, NAMED + 1))
    return ", ".join(first[:NAMED]) + (" and more" if len(first) > NAMED else "")


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def iso_time(wall_time: float) -> str:
    """Another machine's clock may say anything, so this stops at the end of the year 9999."""
    return datetime.fromtimestamp(min(wall_time, _END_OF_TIME), UTC).isoformat(timespec="seconds")


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.{1 if seconds < 10 else 0}f} s"


def milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:.{1 if seconds < 0.01 else 0}f} ms"
