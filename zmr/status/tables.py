"""`zmr status` on a terminal."""

from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from zmr.text import milliseconds, one_line

Facts = dict[str, Any]
_COLOURS = {
    "busy": "green",
    "running": "green",
    "late": "yellow",
    "lost": "red",
    "failed": "red",
    "too old": "red",
    "too new": "red",
}
_JOBS = 10
_TROUBLES = 3  # cars, for each job


def table(*headings: str) -> Table:
    made = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        made.add_column(heading, overflow="fold", no_wrap=heading != headings[-1])
    return made


def new_console() -> Console:
    console = Console(highlight=False)
    console.width = console.width if console.is_terminal else 1000
    return console


def add_row(table: Table, *cells: object) -> None:
    """As `Text`, in which nothing is markup."""
    table.add_row(*(Text(one_line(str(cell)), _COLOURS.get(str(cell), "")) for cell in cells))


def _doing(worker: Facts) -> str:
    if worker["mismatch"]:
        return str(worker["mismatch"])
    if worker["held"]:
        return "held " + "; ".join(worker["held"])
    return ", ".join(task["task"] for task in worker["tasks"] if task["doing"] != "waiting")


def _link(worker: Facts) -> str:
    return f"{worker['route']}, {milliseconds(worker['round_trip'])}" if worker["route"] else ""


def _note(job: Facts) -> str:
    notes = [_what_now(job)]
    if (kept := job["detached"]) and kept["cars"]:
        notes.insert(0, f"{kept['answered']} of {kept['cars']} cars")
        if not job["error"]:
            notes += [f"{car}: {why}" for car, why in list(job["left_out"].items())[:_TROUBLES]]
    return "; ".join(filter(None, notes))


def _what_now(job: Facts) -> str:
    if job["error"]:
        return " | ".join(job["error"].splitlines()[:2])
    if job["waiting"]:
        return f"waiting for {job['waiting']}"
    return "" if job["seconds_left"] is None else f"{job['seconds_left']} s left in {job['phase']}"


def _is_current(job: Facts) -> bool:
    return job["state"] == "running" or bool(job["detached"] and job["state"] != "cancelled")


def show(fleet: Facts) -> None:
    console = new_console()
    workers = table(
        "WORKER", "STATE", "SLOTS", "SHARES", "LABELS", "ZMR", "PYTHON", "SANDBOX", "LINK", "TASKS"
    )
    for car in fleet["workers"]:
        labels = ",".join(f"{key}={value}" for key, value in car["labels"].items())
        offers = car["slots"], ",".join(car["shares"]), labels
        runs = car["version"], car["python"], car["sandbox"]
        add_row(workers, car["name"], car["state"], *offers, *runs, _link(car), _doing(car))
    jobs = table("JOB", "NAME", "STATE", "MAPS", "REDUCES", "TIME", "NOTE")
    for job in fleet["jobs"][: max(_JOBS, sum(map(_is_current, fleet["jobs"])))]:
        tasks = (f"{of['finished']}/{sum(of.values())}" for of in (job["maps"], job["reduces"]))
        add_row(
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
        why = f": {standby['mismatch']}" if standby["mismatch"] else ""
        doubt = ", but behind NAT, so its ports must be forwarded" if standby["behind_nat"] else ""
        state = f"ready{doubt}" if standby["ready"] else f"away{why}"
        console.print(Text(f"Standby {standby['name']} is {state}."))
    console.print()
    console.print(jobs if jobs.rows else "No jobs yet.")
