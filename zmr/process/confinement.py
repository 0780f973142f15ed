"""Turn a fresh task process into the one that its job needs: limited, confined, on its Python."""

import os
import resource
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from msgspec import msgpack

from zmr import spawn
from zmr.engine import layout
from zmr.protocol import limits
from zmr.protocol.tasks import OwnersLimits, ProcessSetup


def _be_modest(lent: OwnersLimits) -> None:
    """The worker watches the limits. These are for what could do harm between two looks."""
    import psutil

    os.nice(10)
    with suppress(OSError, psutil.Error):
        psutil.Process().ionice(psutil.IOPRIO_CLASS_BE, 7)
        Path("/proc/self/oom_score_adj").write_text("1000")
    for kind, most in {
        resource.RLIMIT_DATA: 2 * lent.memory + limits.GB,  # it counts what is merely reserved
        resource.RLIMIT_FSIZE: lent.disk,
        resource.RLIMIT_CORE: 0,
    }.items():
        with suppress(ValueError):  # it is already lower
            resource.setrlimit(kind, (most, most))


def prepare() -> None:
    """While idle, get ready to confine, if the fork server has loaded the means."""
    if confine := sys.modules.get("zmr.process.sandbox.confine"):
        confine.prepare()


def adapt_shutil() -> None:
    """Let `shutil.copy` and its kin copy a file's bytes, and leave its mode and times alone.

    Landlock can't tell whose file a chmod is for, so the sandbox refuses them all. Libraries such
    as asammdf call `shutil.copy` just to get a copy that they can write to.
    """

    def leave_as_it_is(source: object, copy: object, *, follow_symlinks: bool = True) -> None:
        pass

    vars(shutil).update(copymode=leave_as_it_is, copystat=leave_as_it_is)


def enter(setup: ProcessSetup, channel: int, page: int) -> None:
    """May start another interpreter in this one's place, which then goes on from here."""
    folder = Path(os.fsdecode(setup.folder))
    command = spawn.command("zmr.process.task_process") if setup.sandbox == "bubblewrap" else []
    if setup.python:
        path = [os.fsdecode(setup.packages)]
        command = spawn.command(
            "zmr.process.task_process", python=os.fsdecode(setup.python), first=path
        )
    if setup.owners_limits:
        _be_modest(setup.owners_limits)
        scratch = str(layout.scratch(folder))
        os.makedirs(temporary := f"{scratch}/tmp", 0o700, exist_ok=True)
        os.environ["TMPDIR"] = tempfile.tempdir = temporary
    if setup.sandbox:
        from zmr.process.sandbox import confine, readable_paths

        os.environ["HOME"] = temporary
        os.makedirs(blobs := layout.blobs(folder), 0o700, exist_ok=True)
        lent = [*setup.shares.values(), *setup.readable]
        readable = [*readable_paths.libraries(), str(blobs), *map(os.fsdecode, lent)]
        if setup.sandbox == confine.LANDLOCK:
            confine.landlock(readable, scratch)
        else:
            command = [*confine.bubblewrap(readable, scratch), *command]
    if command:
        for descriptor in (channel, page):
            os.set_inheritable(descriptor, True)
        sys.stdout.flush()
        os.execvp(command[0], [*command, str(channel), str(page), msgpack.encode(setup).hex()])
