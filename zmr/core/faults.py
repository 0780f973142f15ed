"""Turn what went wrong on another machine into the error that a caller gets, and back."""

from collections.abc import Mapping

from zmr.core.jobs.failures import Failure
from zmr.errors import ClusterError, Error, InputError, TaskError
from zmr.protocol.messages import Summary
from zmr.protocol.model import Cause, Fault
from zmr.text import one_line, printable


class NoBroker(ClusterError):
    """Whoever has the sockets may know what to try."""


def not_served(refusal: str, *, waited: float) -> ClusterError:
    """For a client that the broker has refused, or else has not answered."""
    if refusal:
        return ClusterError(f"the broker refused this client: {refusal}")
    return NoBroker(f"no broker answered in {waited:g} s.")


def error_for(fault: Fault, *, worker: str) -> Error:
    error = printable(fault.error)
    where = one_line(fault.where)
    record = one_line(fault.record)
    if fault.cause in (Cause.INPUT, Cause.CHANGED):
        return InputError(": ".join(filter(None, [where, error, record])))
    if fault.cause in (Cause.UNFIT, Cause.FLEET):
        return ClusterError(error)
    traceback = printable(fault.traceback)
    return TaskError(
        error, where=where, record=record, worker=one_line(worker), traceback=traceback
    )


def failure_for(error: Error) -> Failure:
    if isinstance(error, TaskError):
        fault = Fault(Cause.RAISED, error.error, error.where, error.record, error.traceback)
        return Failure(fault, error.worker)
    cause = Cause.INPUT if isinstance(error, InputError) else Cause.FLEET
    return Failure(Fault(cause, printable(str(error), 50_000)))


def unmatched_path(summary: Summary, shared_paths: Mapping[int, str]) -> InputError | None:
    """A path that matches nothing is a mistake, unless a missing car might have had the files."""
    unmatched = shared_paths.keys() - summary.matched
    if unmatched and not summary.missing:
        return InputError(f"no file on any car matches {shared_paths[min(unmatched)]!r}")
    return None
