"""Say when it was the worker's sandbox or limits that made a task fail, and what could be done."""

import errno
import os
import socket

from zmr import text
from zmr.protocol.tasks import ProcessSetup

current: ProcessSetup | None = None  # of this process


def explain(error: BaseException | None) -> str:
    for _ in range(10):  # libraries wrap the system's errors in their own
        if error is None or current is None or not current.owners_limits:
            break
        if note := _note(error, current):
            return f"\n{note}"
        error = error.__cause__ or error.__context__
    return ""


def _note(error: BaseException, setup: ProcessSetup) -> str:
    lent = setup.owners_limits
    assert lent
    if isinstance(error, MemoryError):
        return f"A task on this worker may use {text.size(lent.memory)}; see its --memory."
    if isinstance(error, OSError) and error.errno == errno.EFBIG:
        return f"This worker lends {text.size(lent.disk)} of disk; see its --disk."
    if not setup.sandbox:
        return ""
    if isinstance(error, ModuleNotFoundError):
        return "The worker's sandbox has no such package; name it in requirements=."
    denied = errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOENT, errno.ESRCH, errno.EXDEV
    if isinstance(error, socket.gaierror) or (isinstance(error, OSError) and error.errno in denied):
        path = os.fsdecode(error.filename) if isinstance(error.filename, str | bytes) else ""
        advice = ""
        if os.path.isabs(path) or error.errno == errno.ENOENT:
            advice = (
                " To read a file of the car's, its owner could share it with --share NAME="
                f"{os.path.dirname(path) or 'DIR'}, for a job that names fleet://NAME; "
                "to read one of yours, send it with files=."
            )
        return (
            "The worker's sandbox stops this. A task may read its program and its job's shares, "
            "and write in its working folder. It may not open sockets, start multiprocessing "
            f"pools, signal other processes, or change files' modes or times.{advice}"
        )
    return ""
