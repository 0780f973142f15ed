"""The fleet's facts as Prometheus metrics. Only running jobs get series of their own."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

KIND = "text/plain; version=0.0.4"


def _gauge(
    name: str, about: str, labels: str, rows: Iterable[tuple[Any, ...]]
) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"zmr_{name}", about, labels=labels.split())
    for *values, number in rows:
        if number is not None:
            gauge.add_metric(values, number)
    return gauge


class _Fleet(Collector):
    def __init__(self, facts: dict[str, Any]) -> None:
        self._workers = facts["workers"]
        self._jobs = facts["jobs"]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for name, things, states in (
            ("workers", self._workers, ["idle", "busy", "late", "lost", "too old", "too new"]),
            ("jobs", self._jobs, ["running", "finished", "failed", "cancelled"]),
        ):
            counts = Counter(thing["state"] for thing in things)
            yield _gauge(name, f"Known {name}.", "state", ((s, counts[s]) for s in states))
        for name, fact, about in (
            ("slots", "slots", "Tasks that it can run at once."),
            ("silence_seconds", "heard", "Since its last heartbeat."),
            ("round_trip_seconds", "round_trip", "Between it and the broker."),
        ):
            yield _gauge(
                f"worker_{name}", about, "worker", ((w["name"], w[fact]) for w in self._workers)
            )
        doing = Counter((w["name"], task["doing"]) for w in self._workers for task in w["tasks"])
        yield _gauge(
            "worker_tasks", "Attempts.", "worker doing", ((*k, n) for k, n in doing.items())
        )

        # Prometheus keeps the label "job" for itself.
        running = {job["id"]: job for job in self._jobs if job["state"] == "running"}.items()
        tasks = (
            (name, kind, state, count)
            for name, job in running
            for kind in ("map", "reduce")
            for state, count in job[f"{kind}s"].items()
        )
        yield _gauge("job_tasks", about="Tasks in each state.", labels="id kind state", rows=tasks)
        counters = (
            (name, *counted) for name, job in running for counted in job["counters"].items()
        )
        yield _gauge("job_counter", about="Totals of zmr.count.", labels="id name", rows=counters)
        facts = "seconds seconds_left records_per_second retries backups skipped"
        for fact in [*facts.split(), "bytes_read", "bytes_shuffled", "bytes_returned"]:
            rows = ((name, job[fact]) for name, job in running)
            yield _gauge(
                f"job_{fact}",
                about=f"{fact.replace('_', ' ').capitalize()}.",
                labels="id",
                rows=rows,
            )


def render(facts: dict[str, Any]) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Fleet(facts))
    return generate_latest(registry)
