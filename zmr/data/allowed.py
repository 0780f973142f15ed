"""The exact list of what data from another machine may hold, and safe ways to rebuild the rest.

Some usual types pickle through `getattr`, or through constructors that trust their arguments.
Those travel as calls to the functions in `arrays`, `arrow` and `frames` instead.
"""

import enum
import pickletools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from zmr.data import arrays, arrow, frames

_NAMES = {
    "builtins": "bool bytearray bytes complex dict float frozenset int list range set slice "
    "str tuple",
    "array": "array _array_reconstructor",
    "collections": "Counter OrderedDict defaultdict deque",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "ipaddress": "IPv4Address IPv4Network IPv6Address IPv6Network",
    "pathlib": "PosixPath PurePosixPath PureWindowsPath",
    "pathlib._local": "PosixPath PurePosixPath PureWindowsPath",
    "time": "struct_time",
    "types": "SimpleNamespace",
    "uuid": "SafeUUID UUID",
    "zoneinfo": "ZoneInfo",
    "dateutil.tz.tz": "tzutc tzoffset",
    "pytz": "_UTC _p FixedOffset",
}
USUAL = frozenset(f"{module}.{name}" for module, names in _NAMES.items() for name in names.split())
_LIBRARIES = {
    "numpy": arrays.reduction,
    "pandas": frames.reduction,
    "polars": arrow.polars_reduction,
    "pyarrow": arrow.arrow_reduction,
}


def reduction(value: Any) -> Any:
    """As `reducer_override` wants it."""
    kind = type(value)
    if isinstance(value, enum.Enum):
        return kind, (value.value,)
    if kind.__module__ == "zoneinfo" and value.key:
        return kind, (value.key,)
    if library_reduction := _LIBRARIES.get(kind.__module__.partition(".")[0]):
        return library_reduction(value)
    return NotImplemented


def names_in(data: bytes) -> Iterator[tuple[str, str]]:
    """Every module and name that a pickle refers to, found without loading it."""
    memo: list[Any] = []
    last: list[Any] = [None, None]
    with suppress(ValueError, IndexError):
        for code, argument, _ in pickletools.genops(data):
            if code.name == "MEMOIZE":
                memo.append(last[1])
            elif code.name != "FRAME":
                if code.name == "STACK_GLOBAL":
                    yield str(last[0]), str(last[1])
                last = [last[1], memo[argument] if "GET" in code.name else argument]  # type: ignore[index]
