"""Which libraries a job is all but sure to import, so that its workers can keep them imported."""

import os

from zmr.caller import modules
from zmr.client.packing import Packer
from zmr.engine.program import Program
from zmr.protocol.libraries import PRELOADED, SETTINGS


def used_by(program: Program, packer: Packer) -> tuple[str, ...]:
    """Call once the program is packed."""
    named = {each for name in packer.reach.libraries.names for each in modules.lineage(name)}
    named.update(program.reader.libraries if program.reader else ())
    return tuple(name for name in sorted(named & PRELOADED) if _is_the_workers_own(name, packer))


def settings() -> dict[str, str]:
    return {name: os.environ[name] for name in os.environ if name.startswith(SETTINGS)}


def _is_the_workers_own(name: str, packer: Packer) -> bool:
    """A task gets the caller's copy if that is the user's, or locally wherever its path leads."""
    top = name.partition(".")[0]
    return top not in packer.codec.modules if packer.remote else modules.is_this_pythons(top)
