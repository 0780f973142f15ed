"""`zmr status` on a terminal."""

from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from zmr.text import one_line

Facts = dict[str, Any]
_COLOURS = {"busy": "green", "running": "green", "late": "yellow", "lost": "red", "failed": "red"}
_JOBS = 10


def _table(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, overflow="fold", no_wrap=heading != headings[-1])
    return table


def _add(table: Table, *cells: object) -> None:
    """As `Text`, in which nothing is markup."""
    table.add_row(*(Text(one_line(str(cell)), _COLOURS.get(str(cell), "")) for cell in cells))


def _doing(worker: Facts) -> str:
    if worker["held"]:
        return "held " + "; ".join(worker["held"])
    return ", ".join(task["task"] for task in worker["tasks"] if task["doing"] != "waiting")


def _note(job: Facts) -> str:
    if job["error"]:
        return " | ".join(job["error"].splitlines()[:2])
    if job["waiting"]:
        return f"waiting for {job['waiting']}"
    return "" if job["seconds_left"] is None else f"{job['seconds_left']} s left in {job['phase']}"


def show(fleet: Facts) -> None:
    console = Console(highlight=False)
    console.width = console.width if console.is_terminal else 1000
    workers = _table("WORKER", "STATE", "SLOTS", "SHARES", "PYTHON", "SANDBOX", "TASKS")
    for car in fleet["workers"]:
        about = car["slots"], ",".join(car["shares"]), car["python"], car["sandbox"]
        _add(workers, car["name"], car["state"], *about, _doing(car))
    jobs = _table("JOB", "NAME", "STATE", "MAPS", "REDUCES", "TIME", "NOTE")
    running = sum(job["state"] == "running" for job in fleet["jobs"])
    for job in fleet["jobs"][: max(_JOBS, running)]:
        tasks = (f"{of['finished']}/{sum(of.values())}" for of in (job["maps"], job["reduces"]))
        _add(
            jobs,
            job["id"],
            job["name"],
            job["state"],
            *tasks,
            f"{job['seconds']:.1f} s",
            _note(job),
        )
    console.print(workers if workers.rows else "No workers yet; start one with zmr-worker.")
    for standby in fleet["standbys"]:
        console.print(
            Text(f"Standby {standby['name']} is {'ready' if standby['ready'] else 'away'}.")
        )
    console.print()
    console.print(jobs if jobs.rows else "No jobs yet.")
