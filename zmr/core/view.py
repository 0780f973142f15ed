"""The fleet as plain facts, for `zmr status`, the page and the metrics."""

from collections import Counter
from typing import Any

from zmr.core import updates
from zmr.core.job import ANYWHERE, Job
from zmr.core.roster import Node
from zmr.core.tasks import Attempt
from zmr.protocol.messages import JobState, JobStatus
from zmr.protocol.model import Phase, TaskKind
from zmr.text import one_line, printable

Facts = dict[str, Any]
_SHOWN = 20  # skipped records


def worker(node: Node, now: float) -> Facts:
    machine = node.machine
    return {
        "name": node.name,
        "state": node.state(now),
        "heard": round(now - node.heard, 1) if node.session >= 0 else None,
        "address": one_line(f"{node.address.host}:{node.address.port}"),
        "slots": machine.slots,
        "shares": list(machine.shares),
        "python": one_line(machine.python),
        "sandbox": one_line(machine.sandbox),
        "version": one_line(machine.version),
        "tasks": [_attempt(attempt) for attempt in node.attempts.values()],
        "sending": node.sending if node.present else 0,
        "held": [] if node.present else node.held,
    }


def _attempt(attempt: Attempt) -> Facts:
    return {
        "job": attempt.job.id,
        "task": str(attempt.task.id),
        "doing": attempt.phase.name.lower(),
        "done": round(attempt.done, 2),
        "backup": attempt.backup,
    }


def _tasks(job: Job, kind: TaskKind) -> dict[str, int]:
    """How many are in each of the four states."""
    tasks = job.tasks[kind]
    active = {attempt.task for attempt in job.attempts.values() if attempt.task.id.kind is kind}
    running = Counter(any(a.phase is Phase.RUNNING for a in task.attempts) for task in active)
    finished = job.mapped if kind is TaskKind.MAP else sum(map(job.finished, tasks))
    return {
        "unassigned": len(tasks) - finished - len(active),
        "assigned": running[False],
        "running": running[True],
        "finished": finished,
    }


def _advice(job: Job, slots: int) -> str:
    """Would more cars help?"""
    phases = Counter(attempt.phase for attempt in job.attempts.values())
    queued = len(job.reduce_queue) if job.can_reduce else len(job.queues.get(ANYWHERE, ()))
    if job.waits.what:
        return f"Waiting for {job.waits.what}."
    if phases[Phase.FETCHING] > phases[Phase.RUNNING]:
        return "Most slots are waiting on the network. More cars won't help."
    if queued := queued + phases[Phase.WAITING] * (not job.cars):
        return f"Every slot is taken, with {queued:,} more to run. More cars would help."
    if any(job.queues.values()):
        return "These files can be read only on their own cars. More cars won't help."
    if job.total is None:
        return "The client is still reading the inputs. More cars won't help."
    return f"The last tasks are on {len(job.attempts)} of {slots} slots. More cars won't help."


def job(job: Job, now: float, end: JobStatus | None = None, slots: int = 0) -> Facts:
    stats, maps, reduces = (
        updates.stats(job, now),
        _tasks(job, TaskKind.MAP),
        _tasks(job, TaskKind.REDUCE),
    )
    reducing = job.shuffled_at is not None and not job.unheld
    current, seconds = (reduces, stats.reduce_seconds) if reducing else (maps, stats.seconds)
    kind = TaskKind.REDUCE if reducing else TaskKind.MAP
    running = (a for a in job.attempts.values() if a.phase is Phase.RUNNING and not a.backup)
    done = current["finished"] + sum(a.done for a in running if a.task.id.kind is kind)
    knowable = done and job.total is not None and not end
    fault = end and end.fault
    error = fault and "\n".join(filter(None, [fault.error, fault.where, fault.record]))
    return {
        "id": job.id,
        "name": one_line(job.spec.name),
        "sender": one_line(job.spec.sender),
        "state": end.state if end else JobState.RUNNING,
        "phase": None if end else "reduce" if reducing else "map",
        "waiting": "" if end else job.waits.what,
        "advice": "" if end else _advice(job, slots),
        "seconds": round(stats.seconds, 2),
        "seconds_left": round(seconds * (sum(current.values()) / done - 1)) if knowable else None,
        "records_per_second": round(stats.records / (stats.map_seconds or 1)),
        "maps": maps,
        "reduces": reduces,
        "retries": stats.retries,
        "backups": stats.backups,
        "bytes_read": stats.bytes_read,
        "bytes_shuffled": stats.bytes_shuffled,
        "bytes_returned": stats.bytes_returned,
        "counters": {one_line(name): n for name, n in job.totals.counters().items()},
        "skipped": job.totals.skipped,
        "skipped_records": [
            {field: one_line(text) for field, text in record._asdict().items()}
            for record in job.totals.examples(_SHOWN)
        ],
        "missing": sorted(job.cars.get(car, car) for car in job.missing),
        "left_out": {name: one_line(why) for name, why in stats.left_out.items()},
        "error": printable(error, 4000) if error else None,
        "failed_on": end.worker if end and end.worker else None,
    }
