"""The two ways to confine a process: Landlock, or bubblewrap. Both add the same seccomp filter."""

import ctypes
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from typing import TYPE_CHECKING

from landlock import FSAccess, LandlockError, Ruleset
from landlock.plumbing import landlock_abi_version

from zmr.errors import Error
from zmr.process.sandbox import readable_paths

if TYPE_CHECKING:
    from pyseccomp import SyscallFilter

LANDLOCK = "landlock"
BUBBLEWRAP = "bubblewrap"
_READ_ANY = 1 << 2  # CAP_DAC_READ_SEARCH: a root worker's shares needn't belong to root
_GUARDS_TRUNCATE = 3  # the first version of Landlock that does
_OR_ELSE = "or pass --no-sandbox, which lets jobs do all that this user can"


def _landlock_version() -> int:
    """Or 0, where the kernel lacks it."""
    ctypes.set_errno(0)  # The library takes any errno for its own.
    try:
        return int(landlock_abi_version())
    except (LandlockError, ValueError):
        # To word its error, the library parses the kernel's release, and fails on a Raspberry Pi's.
        return 0


def prepare() -> "SyscallFilter":
    """Do the slow half of confining with Landlock, which needs no job. Gives the filter."""
    from zmr.process.sandbox import syscalls

    readable_paths.cgroup_limits()
    return syscalls.allowed(os.getpid(), truncate=_landlock_version() >= _GUARDS_TRUNCATE)


def choose() -> str:
    """The mechanism that works on this machine."""
    try:
        from zmr.process.sandbox import syscalls

        syscalls.allowed(None, truncate=True)
    except (RuntimeError, OSError) as error:
        raise Error(f"the sandbox needs libseccomp2 ({error}); install it, {_OR_ELSE}") from None
    if _landlock_version():
        return LANDLOCK
    problem = "bubblewrap isn't installed"
    if shutil.which("bwrap"):
        trial = subprocess.run(
            [*_bwrap(readable_paths.libraries(), []), "true"], capture_output=True
        )
        if not trial.returncode:
            return BUBBLEWRAP
        problem = f"bubblewrap fails ({trial.stderr.decode(errors='replace').strip()})"
    raise Error(
        f"there is no way to confine tasks: this kernel lacks Landlock, and {problem}. "
        f"Install bubblewrap (apt install bubblewrap) and allow user namespaces, {_OR_ELSE}"
    )


def landlock(readable: Sequence[str], writable: str) -> None:
    """Confine this process, which must have no other thread."""
    calls = prepare()
    ctypes.set_errno(0)
    rules = Ruleset()
    for path in filter(os.path.exists, readable):
        listing = FSAccess.READ_DIR if os.path.isdir(path) else FSAccess(0)
        rules.allow(path, rules=FSAccess.READ_FILE | FSAccess.EXECUTE | listing)
    for path in filter(os.path.exists, readable_paths.ABOUT_ITSELF):
        # A rule is for one inode, and /proc keeps the same one only while the file is open.
        os.set_inheritable(os.open(path, os.O_RDONLY), True)
        rules.allow(path, rules=FSAccess.READ_FILE)
    rules.allow(
        "/proc/cpuinfo", "/proc/meminfo", *readable_paths.cgroup_limits(), rules=FSAccess.READ_FILE
    )
    rules.allow(*readable_paths.DEVICES, rules=FSAccess.READ_FILE | FSAccess.WRITE_FILE)
    rules.allow(writable, rules=FSAccess.all() & ~(FSAccess.MAKE_CHAR | FSAccess.MAKE_BLOCK))
    rules.apply()
    kept = _READ_ANY if os.geteuid() == 0 else 0
    header = (ctypes.c_uint32 * 2)(0x20080522, 0)
    powers = (ctypes.c_uint32 * 6)(kept, kept)
    libc = ctypes.CDLL(None)
    if libc.capset(header, powers) and libc.capset(header, (ctypes.c_uint32 * 6)()):
        raise OSError("can't drop this process's capabilities")
    calls.load()


def bubblewrap(readable: Sequence[str], writable: str) -> list[str]:
    """The words to put before a command to confine it."""
    from zmr.process.sandbox import syscalls

    with tempfile.TemporaryFile() as file:
        syscalls.allowed(None, truncate=True).export_bpf(file)
        file.seek(0)
        os.set_inheritable(program := os.dup(file.fileno()), True)
    return _bwrap(readable, ["--bind", writable, writable, "--seccomp", str(program)])


def _bwrap(readable: Sequence[str], more: list[str]) -> list[str]:
    words = ["bwrap", "--die-with-parent", "--unshare-pid", "--unshare-net", "--unshare-ipc"]
    if os.geteuid() == 0:
        words += ["--cap-drop", "ALL", "--cap-add", "CAP_DAC_READ_SEARCH"]
    for path in sorted(set(readable)):
        words += ["--ro-bind-try", path, path]
    for path in readable_paths.DEVICES:
        words += ["--dev-bind", path, path]
    return [*words, *more, "--proc", "/proc", "--remount-ro", "/proc", "--remount-ro", "/", "--"]
