"""The fleet's status as Prometheus gauges. A job has series only while it runs or is detached.

Prometheus keeps the label "job" for itself, so a job's is "id".
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from zmr.protocol.messages import JobState
from zmr.protocol.status import Absence, FleetStatus, Job, Time, Worker, WorkerState

KIND = "text/plain; version=0.0.4"
_JOB_FIGURES = {
    "seconds": "Since it began.",
    "seconds_left": "In its present phase.",
    "records_per_second": "The pace of its maps.",
    "retries": "Attempts that followed a failure or a loss.",
    "backups": "Attempts beside a straggler.",
    "skipped": "Records that were left out.",
    "bytes_read": "By its maps.",
    "bytes_shuffled": "To its reduces.",
    "bytes_returned": "The size of its result.",
}


class _Gauge(GaugeMetricFamily):
    def __init__(self, name: str, about: str, *labels: str) -> None:
        super().__init__(f"zmr_{name}", about, labels=labels)

    def add(self, *labels: str, value: float | None) -> None:
        """What isn't known has no series."""
        if value is not None:
            self.add_metric(labels, value)


def _timestamp(time: Time | None) -> float | None:
    return datetime.fromisoformat(time).timestamp() if time else None


def _census(
    gauge: _Gauge, found: Iterable[str | None], *, possible: Iterable[str]
) -> GaugeMetricFamily:
    counts = Counter(found)
    for word in possible:
        gauge.add(str(word), value=counts[word])
    return gauge


def _of_the_fleet(fleet: FleetStatus) -> Iterator[GaugeMetricFamily]:
    yield _census(
        _Gauge("workers", "Known workers.", "state"),
        (worker.state for worker in fleet.workers),
        possible=WorkerState,
    )
    yield _census(
        _Gauge("lost_workers", "Those that are lost, by how they went away.", "absence"),
        (worker.absence for worker in fleet.workers),
        possible=Absence,
    )
    yield _census(
        _Gauge("jobs", "Known jobs.", "state"), (job.state for job in fleet.jobs), possible=JobState
    )
    keeper = _Gauge("keeper_up", "Whether the keeper of detached jobs answers.")
    keeper.add(value=not fleet.keeper_is_away)
    standbys = _Gauge("standby_up", "Whether it is ready to serve.", "standby")
    for standby in fleet.standbys:
        standbys.add(standby.name, value=standby.ready)
    yield from (keeper, standbys)


def _of_workers(workers: list[Worker]) -> Iterator[GaugeMetricFamily]:
    info = _Gauge("worker_info", "Always 1.", "worker", "version", "route", "shares")
    labels = _Gauge("worker_label_info", "1 for each of its labels.", "worker", "key", "value")
    up = _Gauge("worker_up", "Whether it is on.", "worker")
    seen = _Gauge("worker_last_seen_timestamp_seconds", "When it was last heard.", "worker")
    owed = _Gauge("worker_owed_jobs", "Jobs that it has yet to answer.", "worker")
    slots = _Gauge("worker_slots", "Tasks that it can run at once.", "worker")
    silence = _Gauge("worker_silence_seconds", "Since its last heartbeat.", "worker")
    round_trip = _Gauge("worker_round_trip_seconds", "Between it and the broker.", "worker")
    tasks = _Gauge("worker_tasks", "Attempts.", "worker", "doing")
    for worker in workers:
        name = worker.name
        info.add(name, worker.version, worker.route or "", ",".join(worker.shares), value=1)
        for key, value in worker.labels.items():
            labels.add(name, key, value, value=1)
        up.add(name, value=worker.is_on)
        seen.add(name, value=_timestamp(worker.last_seen))
        owed.add(name, value=len(worker.owes))
        slots.add(name, value=worker.slots)
        silence.add(name, value=worker.heard)
        round_trip.add(name, value=worker.round_trip)
        for doing, count in Counter(task.doing for task in worker.tasks).items():
            tasks.add(name, doing, value=count)
    yield from (info, labels, up, seen, owed, slots, silence, round_trip, tasks)


def _of_jobs(jobs: list[Job]) -> Iterator[GaugeMetricFamily]:
    info = _Gauge("job_info", "Always 1.", "id", "name", "state")
    start = _Gauge("job_start_timestamp_seconds", "When it began.", "id")
    give_up = _Gauge("job_give_up_timestamp_seconds", "When it will stop waiting.", "id")
    cars = _Gauge("job_cars", "Its chosen cars, in each state.", "id", "state")
    overdue = _Gauge("job_overdue_cars", "Those that answered, and owe a newer part.", "id")
    failing = _Gauge("job_failing", "Whether result() would raise now.", "id")
    fresh = _Gauge("job_figures_up_to_date", "0 if parts have changed since its answer.", "id")
    oldest = _Gauge("job_oldest_part_timestamp_seconds", "The earliest as_of.", "id")
    tasks = _Gauge("job_tasks", "Tasks in each state.", "id", "kind", "state")
    counters = _Gauge("job_counter", "Totals of zmr.count.", "id", "name")
    for job in jobs:
        info.add(job.id, job.name, job.state.value, value=1)
        start.add(job.id, value=_timestamp(job.started))
        give_up.add(job.id, value=_timestamp(job.gives_up))
        failing.add(job.id, value=job.error is not None)
        if job.detached:
            fresh.add(job.id, value=job.detached.is_up_to_date)
        if job.cars:
            overdue.add(job.id, value=job.cars.overdue)
            for state in ("answered", "working", "awaited", "failed", "left_out"):
                cars.add(job.id, state, value=getattr(job.cars, state))
            oldest.add(job.id, value=_timestamp(job.cars.oldest_part))
        for kind, counts in (("map", job.maps), ("reduce", job.reduces)):
            for state in counts.__struct_fields__:
                tasks.add(job.id, kind, state, value=getattr(counts, state))
        for name, amount in job.counters.items():
            counters.add(job.id, name, value=float(amount))
    yield from (info, start, give_up, failing, fresh, cars, overdue, oldest, tasks, counters)
    for figure, about in _JOB_FIGURES.items():
        gauge = _Gauge(f"job_{figure}", about, "id")
        for job in jobs:
            gauge.add(job.id, value=getattr(job, figure))
        yield gauge


class _Fleet(Collector):
    def __init__(self, fleet: FleetStatus) -> None:
        self._fleet = fleet

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield from _of_the_fleet(self._fleet)
        yield from _of_workers(self._fleet.workers)
        yield from _of_jobs([job for job in self._fleet.jobs if job.is_current])


def render(fleet: FleetStatus) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Fleet(fleet))
    return generate_latest(registry)
