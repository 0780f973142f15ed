"""What the broker remembers of a machine from the last time that it saw it. This is stored."""

from msgspec import Struct

from zmr.core.nodes import Node
from zmr.protocol.status import Absence
from zmr.text import one_line


class Sighting(Struct, kw_only=True, frozen=True):
    time: float  # by the wall clock
    absence: Absence = Absence.OFF  # That is also the word for one whose broker went first.
    held: list[str] = []
    route: str | None = None
    behind_nat: bool | None = None
    slots: int = 1
    python: str = ""
    sandbox: str = ""


def sighting(node: Node, *, absence: Absence, held: list[str]) -> Sighting:
    return Sighting(
        time=node.seen_at,
        absence=absence,
        held=held,
        route="relay" if node.needs_relay else "direct",
        behind_nat=node.behind_nat,
        slots=node.machine.slots,
        python=one_line(node.machine.python),
        sandbox=one_line(node.machine.sandbox),
    )
