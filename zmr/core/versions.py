"""What to say of a machine whose zmr can't work with the broker's."""

from zmr.protocol.messages import VERSION, Member
from zmr.text import one_line
from zmr.version import __version__


def age(protocol: int) -> str:
    """Empty if it fits, or if nothing is known of it."""
    if protocol in (0, VERSION):
        return ""
    return "too old" if protocol < VERSION else "too new"


def mismatch(*, protocol: int, version: str) -> str:
    if not age(protocol):
        return ""
    fix = "upgrade it" if protocol < VERSION else "upgrade the broker"
    its = f"zmr {one_line(version, 40)}" if version else "zmr"
    return (
        f"its {its} (protocol {protocol}) is {age(protocol)} for the broker's "
        f"{__version__} (protocol {VERSION}); {fix}"
    )


def mismatch_of(member: Member | None) -> str:
    """As of the last time that it called."""
    return mismatch(protocol=member.protocol, version=member.version) if member else ""
