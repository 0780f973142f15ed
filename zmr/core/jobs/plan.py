"""Which stages a job has.

Each step of a job is a map stage and then a reduce stage. Over shares, the work is divided at the
first step that reduces over the whole fleet. Here that is the second of three:

    on each car    list → map 1 → reduce 1 → map 2 → pack
                                                       ↓ the car's part
    in the fleet                                     parts → reduce 2 → map 3 → reduce 3

If the owner has inputs of its own as well, they count as one more car. The fleet's list then starts
from map 1, and the parts stand in one stage with the maps of step 2.

To add a kind of stage, give it a `TaskKind` and a place in these lists, say what it reads in
`shuffle.py`, and say what it computes in `engine/runner.py`. Its tasks are then placed, retried and
redone as all others are. Three things have their own idea of the kinds, and need it too: the plan
in `client/dask.py`, the made-up tasks in `tests/sim/jobs.py`, and, if users should see it counted,
`broker/job_status.py`. A new kind also raises the protocol's `VERSION`.
"""

from zmr.core.jobs.stage import Stage, Task
from zmr.protocol.model import JobSpec, TaskId, TaskKind


def fleet_stages(spec: JobSpec) -> list[Stage]:
    """They have no tasks yet. Those come with the cars, the splits and `add_partitions`."""
    first = 0 if spec.has_splits else spec.first_fleet_step
    return [stage for step in range(first, len(spec.steps)) for stage in _step(step)]


def car_stages(spec: JobSpec, *, car_partitions: int, fleet_partitions: int) -> list[Stage]:
    """The first maps are added once the files have been listed."""
    last_step = spec.first_fleet_step
    listing = Stage(TaskKind.LIST, step=0)
    stages = [stage for step in range(last_step) for stage in _step(step)]
    stages.append(Stage(TaskKind.MAP, step=last_step))
    add_partitions(stages, car_partitions)
    stages[-1].partitions = fleet_partitions
    pack = Stage(TaskKind.PACK, step=last_step)
    for stage in (listing, pack):
        _add_tasks(stage, 1)
        stage.has_all_tasks = True
    return [listing, *stages, pack]


def add_partitions(stages: list[Stage], count: int) -> None:
    """Give every stage after the first a task for each partition."""
    for index, stage in enumerate(stages):
        if stage.kind is TaskKind.MAP:
            stage.partitions = count
        if index:
            _add_tasks(stage, count)
            stage.has_all_tasks = True


def maps_by_path(maps: Stage, spec: JobSpec) -> dict[int, list[Task]]:
    """The runs of maps that a car's pack keeps apart, so that values keep their input order."""
    in_any_order = spec.steps[maps.step].combines
    runs: dict[int, list[Task]] = {}
    for task in maps.tasks.values():
        path = task.split.path if task.split and not in_any_order else 0
        runs.setdefault(path, []).append(task)
    return runs


def _step(step: int) -> list[Stage]:
    return [Stage(TaskKind.MAP, step=step), Stage(TaskKind.REDUCE, step=step)]


def _add_tasks(stage: Stage, count: int) -> None:
    for number in range(count):
        stage.add(Task(id=TaskId(stage.kind, number, stage.step)))
