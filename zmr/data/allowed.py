"""The exact list of what data from another machine may hold, and safe ways to rebuild the rest.

Some usual types pickle through `getattr`, or through constructors that trust their arguments.
Those travel as calls to the functions here instead.
"""

import enum
import pickletools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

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
    __name__: "array objects scalar",
}
USUAL = frozenset(f"{module}.{name}" for module, names in _NAMES.items() for name in names.split())


def reduction(value: Any) -> Any:
    """As `reducer_override` wants it."""
    kind = type(value)
    if isinstance(value, enum.Enum):
        return kind, (value.value,)
    if kind.__module__ == "zoneinfo" and value.key:
        return kind, (value.key,)
    if kind.__module__ == "numpy":
        import numpy as np

        if kind is np.ndarray and value.dtype.kind in "OT":
            return objects, (value.dtype.kind, value.shape, value.ravel().tolist())
        if (kind is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
            layout = (
                np.lib.format.dtype_to_descr(value.dtype) if value.dtype.names else value.dtype.str
            )
            if kind is np.ndarray:
                return array, (layout, value.shape, value.tobytes())
            return scalar, (layout, value.tobytes())
    return NotImplemented


def array(layout: Any, shape: tuple[int, ...], data: bytes) -> Any:
    import numpy as np

    if (dtype := np.lib.format.descr_to_dtype(layout)).hasobject:
        raise ValueError("an array of objects can't be made from bytes")
    return np.ndarray(shape, dtype, bytearray(memoryview(data)))


def scalar(layout: Any, data: bytes) -> Any:
    return array(layout, (), data)[()]


def objects(kind: str, shape: tuple[int, ...], items: list[Any]) -> Any:
    import numpy as np

    found = np.fromiter(items, object, len(items)).reshape(shape)
    return found if kind == "O" else found.astype("T")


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
