"""The caller's time zone, in a form that holds on a machine that has never heard of it."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Zone(NamedTuple):
    name: str | None  # as the variable TZ gives it
    rules: bytes | None  # the zone's file; empty for one such as "EST5" that its name describes


def current(*, remote: bool) -> Zone:
    """For a task on this machine, the variable TZ says it all."""
    name = os.environ.get("TZ")
    if not remote:
        return Zone(name, None)
    if name is None:
        key = os.path.realpath("/etc/localtime").partition("zoneinfo/")[2]
        return Zone(key or None, _rules("/etc/localtime"))
    return Zone(name, _rules(name))


def adopt(zone: Zone, folder: Path) -> None:
    """By its name if that means the same here, since libraries look zones up by name."""
    if zone.name is None and zone.rules is None:
        os.environ.pop("TZ", None)
    elif zone.name is not None and (zone.rules is None or zone.rules == _rules(zone.name)):
        os.environ["TZ"] = zone.name
    elif zone.rules:
        folder.mkdir(parents=True, exist_ok=True)
        (file := folder / f"zone-{os.getpid()}").write_bytes(zone.rules)
        os.environ["TZ"] = f":{file}"
    else:
        os.environ["TZ"] = "UTC0"  # as the C library takes a zone that it can't find
    time.tzset()


def _rules(name: str) -> bytes:
    import zoneinfo  # A local job never needs it.

    for folder in zoneinfo.TZPATH or ("/",):
        with suppress(OSError, ValueError):
            rules = Path(folder, name.removeprefix(":")).read_bytes()
            return rules if rules.startswith(b"TZif") else b""
    return b""
