"""Orders of events that are too rare for the simulator's seeds."""

from zmr.core.jobs import plan
from zmr.core.jobs.attempts import AttemptIndex
from zmr.core.jobs.job import ScheduledJob
from zmr.core.jobs.stage import TaskState
from zmr.protocol.model import JobSpec, Outcome, PartSummary, Split, StepSpec, Tally
from zmr.store import blobs


def new_job(spec):
    stages = plan.fleet_stages(spec)
    job = ScheduledJob("a", spec=spec, owner="client", stages=stages, index=AttemptIndex())
    job.program = [blobs.EMPTY.blob]
    plan.add_partitions(stages, 1)
    job.first_maps.has_all_tasks = True
    return job


def output(task, data, **facts):
    made = [blobs.hold([data]).blob]
    return Outcome(attempt=1, job="a", task=task.id, blobs=made, tally=Tally(), **facts)


def test_an_output_that_came_while_the_stage_before_was_unsettled_is_judged_later():
    job = new_job(JobSpec(steps=(StepSpec(), StepSpec())))
    job.add_split(Split(blob=blobs.EMPTY.blob))
    [first_map], [first_reduce], [second_map], _ = (stage.tasks.values() for stage in job.stages)

    def finish(task, data, input_version=None):
        version = job.input_version(task.id) if input_version is None else input_version
        assert job.commit(task, output(task, data, input_version=version), holder="ada")
        job.review(0)

    finish(first_map, b"one")
    finish(first_reduce, b"the same")
    job.discard(first_map)
    finish(first_map, b"another")
    finish(second_map, b"from some earlier reduce", input_version=7)
    finish(first_reduce, b"the same")
    assert second_map.state is TaskState.PENDING


def test_the_part_that_the_owner_has_replaces_one_that_its_car_has_made_since():
    job = new_job(JobSpec(shares=("trips",), has_splits=False))
    [part] = job.add_parts(["ada"]).values()
    summary = PartSummary(paths=[0], matched=[0])
    job.commit(part, output(part, b"made again", part=summary), holder="ada")
    job.deliver_part(part, collected := output(part, b"collected", part=summary))
    job.lose_worker("ada")
    assert (part.state, part.output) == (TaskState.FINISHED, collected)
