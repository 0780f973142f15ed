"""A job as its scheduler sees it: a list of stages, each of which reads the one before.

**One version.** A map may give other bytes when it runs again, if it draws random numbers or the
file has grown. Its old output must then not live on in some reduces while its new one goes into
others. So each attempt carries the version of the stage that it read. A stage is *settled* when it
has every output, and all were made from the present version of the settled stage before it. When a
settled stage has a new version, `review` discards whatever the next stage made from another. The
job is over when its last stage is settled and delivered.

**One stage at a time.** The *active* stage is the first that isn't settled. If that has tasks to
start, and some of their inputs have lost their holder, the stage before becomes active again, and
so on back. An output that nobody needs any more is therefore never made again.

So a reduce is redone in just two cases: its own output is lost while it is needed, or the stage
before it has a new version. That means that a map or a part has been made again with other bytes,
or that `partial=True` has dropped a part.
"""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

from zmr.core.jobs.attempts import Attempt, AttemptIndex, Fate
from zmr.core.jobs.failures import Failure
from zmr.core.jobs.ledgers import Trouble, Usage
from zmr.core.jobs.merges import Merges
from zmr.core.jobs.shuffle import Shuffle
from zmr.core.jobs.stage import ANYWHERE, Stage, Task, TaskState
from zmr.core.nodes import Node
from zmr.protocol.model import (
    Blob,
    JobId,
    JobSpec,
    NodeId,
    Outcome,
    Phase,
    Split,
    Tally,
    TaskId,
    TaskKind,
)
from zmr.store.blobs import EMPTY


class Exclusion(NamedTuple):
    """Why a worker is left out of a job."""

    name: str
    reason: str
    lasting: bool  # If not, it is lifted when there is no other way to go on.
    reduces_only: bool = False


class ScheduledJob:
    def __init__(
        self,
        job: JobId,
        *,
        spec: JobSpec,
        owner: NodeId,
        stages: list[Stage],
        index: AttemptIndex,
        merged_steps: Iterable[int] = (),
    ) -> None:
        self.id = job
        self.spec = spec
        self.owner = owner  # It holds the program and the splits.
        self.program: list[Blob] = []
        self.stages = stages
        self.first_maps = next(stage for stage in stages if stage.kind is TaskKind.MAP)
        self.splits = 0  # how many of those read one
        self._named = {(stage.kind, stage.step): stage for stage in stages}
        # Over shares, the cars' parts stand among these maps, since the same reduces read both.
        self.with_parts = self._named[TaskKind.MAP, spec.first_fleet_step]
        self._named[TaskKind.PART, spec.first_fleet_step] = self.with_parts
        self.merges: dict[int, Merges] = {}  # by step
        for step in merged_steps:
            self.merges[step] = Merges(self._named[TaskKind.MAP, step])
            self._named[TaskKind.MERGE, step] = self.merges[step].stage

        # What `review` found when it last looked.
        self.settled_stages = 0
        self.active = stages[0]
        self.inputs_ready = False  # for the active stage
        self.ready_since = 0.0
        self._needs_placement = False  # It has work that no idle worker has been offered.
        self._before = dict(zip(stages[1:], stages, strict=False))
        self._input_versions: dict[Stage, int] = {}  # what each stage was last reviewed against
        self._doubtful: set[Stage] = set()  # They have since taken in work of another version.
        self._shuffle: tuple[object, Shuffle] | None = None  # with what it was made from

        self.attempts: dict[int, Attempt] = {}
        self.load = 0  # how many of those take a slot
        self._index = index
        self._delivered_results: set[bytes] = set()

        # After a change of broker, these workers may yet say that they hold outputs.
        self.awaited_workers: set[NodeId] = set()
        self.exclusions: dict[NodeId, Exclusion] = {}
        self.trouble = Trouble()
        self.usage = Usage()
        self.failure: Failure | None = None

    # Where the job stands

    def stage_of(self, task: TaskId) -> Stage:
        return self._named[task.kind, task.step]

    def find(self, task: TaskId) -> Task | None:
        stage = self._named.get((task.kind, task.step))
        return stage.tasks.get(task) if stage else None

    def stage_before(self, stage: Stage) -> Stage:
        return self._before[stage]

    def needs(self, stage: Stage) -> bool:
        """Whether its outputs have yet to be read."""
        return self.stages.index(self.active) <= self.stages.index(stage)

    @property
    def settled(self) -> bool:
        return self.settled_stages == len(self.stages)

    @property
    def results_are_current(self) -> bool:
        """Whether whatever the last stage has made so far counts."""
        return self.settled_stages >= len(self.stages) - 1

    def input_version(self, task: TaskId) -> int:
        """The version that a task must have read, as far as is known."""
        if task.kind is TaskKind.PART:
            return 0
        if task.kind is TaskKind.MERGE:
            return self.merges[task.step].input_version(task)
        return self._input_versions.get(self.stage_of(task), 0)

    def is_stale(self, task: TaskId, input_version: int) -> bool:
        """Until the stage before has settled there is no telling, so such work is kept."""
        if input_version == self.input_version(task):
            return False
        stage = self.stage_of(task)
        return stage not in self._before or self.stages.index(stage) <= self.settled_stages

    def may_run(self, worker: NodeId, kind: TaskKind) -> bool:
        exclusion = self.exclusions.get(worker)
        return exclusion is None or (exclusion.reduces_only and kind is not TaskKind.REDUCE)

    def shuffle(self) -> Shuffle:
        """What the active stage reads, once its inputs are ready."""
        before = self._before[self.active]
        merges = self._merges_after(before)
        made_from = before, before.revision, merges and merges.stage.revision
        if self._shuffle is None or self._shuffle[0] != made_from:
            self._shuffle = made_from, Shuffle(before, merges, owner=self.owner)
        return self._shuffle[1]

    # What it is given

    def add_split(self, split: Split) -> None:
        self.first_maps.add(Task(id=TaskId(TaskKind.MAP, self.splits), split=split))
        self.splits += 1

    def add_parts(self, cars: Iterable[NodeId]) -> dict[NodeId, Task]:
        parts = {}
        for number, car in enumerate(cars):
            parts[car] = Task(id=TaskId(TaskKind.PART, number, self.with_parts.step), only_on=car)
            self.with_parts.add(parts[car])
        return parts

    # Attempts

    def begin(self, task: Task, attempt: Attempt) -> None:
        self.attempts[attempt.id] = attempt
        self._index.add(attempt)
        if task.id.kind is not TaskKind.PART:
            self.load += 1
        self._note_version(task.id, attempt.input_version)
        self.stage_of(task.id).start(task, attempt)

    def end(self, attempt: Attempt, fate: Fate, *, urgent: bool = False) -> None:
        attempt.fate = fate
        del self.attempts[attempt.id]
        self._index.remove(attempt)
        if attempt.task.kind is not TaskKind.PART:
            self.load -= 1
        stage = self.stage_of(attempt.task)
        stage.end_attempt(stage.tasks[attempt.task], attempt, urgent=urgent)

    def stop_all(self) -> None:
        self._stop(self.attempts.values())

    def commit(self, task: Task, output: Outcome, *, holder: NodeId) -> bool:
        """The first attempt to finish counts, and the others are stopped. False: it doesn't."""
        stage = self.stage_of(task.id)
        runs = len(output.part.paths) if output.part else 1
        is_part = task.id.kind is TaskKind.PART
        well_formed = len(output.blobs) == runs * stage.partitions and is_part == bool(output.part)
        if not (task.unfinished and well_formed) or self.is_stale(task.id, output.input_version):
            return False
        self.trouble.note_reached(task.id, math.inf)
        self._note_version(task.id, output.input_version)
        stage.finish(task, output, holder=holder)
        if stage is self.stages[-1] and self._is_delivered(output):
            stage.mark_delivered(task)
        for attempt in list(task.attempts):
            self.end(attempt, Fate.FINISHED if attempt.id == output.attempt else Fate.STOPPED)
        return True

    def commit_nothing(self, task: Task) -> None:
        """A task that has nothing to read needs no worker."""
        output = Outcome(
            attempt=0,
            job=self.id,
            task=task.id,
            input_version=self.input_version(task.id),
            blobs=[EMPTY.blob] * self.stage_of(task.id).partitions,
            tally=Tally(),
        )
        self.commit(task, output, holder="")

    def give_up(self, attempt: Attempt, failure: Failure) -> None:
        """The attempt has used up its task's tries. See `bad_files.py` for when the job ends."""
        stage = self.stage_of(attempt.task)
        task = stage.tasks[attempt.task]
        self.trouble.failed[task.id] = failure
        stage.give_up(task)
        self.end(attempt, Fate.FAILED)
        self._stop(task.attempts)

    def fail(self, failure: Failure) -> None:
        self.failure = self.failure or failure

    # What the owner holds

    def deliver_results(self, digests: Collection[bytes]) -> None:
        if self._delivered_results.issuperset(digests):
            return
        self._delivered_results.update(digests)
        for task in self.stages[-1].tasks.values():
            if task.output and self._is_delivered(task.output):
                self._deliver(task, task.output)

    def deliver_part(self, task: Task, output: Outcome) -> None:
        """The owner's copy is the one that counts from now on, since it can't drive away."""
        if task.state is TaskState.FINISHED and task.output and task.output.blobs != output.blobs:
            self.with_parts.discard_output(task)
        self._deliver(task, output)
        self.trouble.note_progress()

    def _deliver(self, task: Task, output: Outcome) -> None:
        if task.state is TaskState.FINISHED:
            self.stage_of(task.id).mark_delivered(task)
        else:
            self.commit(task, output, holder="")

    def _is_delivered(self, output: Outcome) -> bool:
        return all(not blob.size or blob.digest in self._delivered_results for blob in output.blobs)

    # Losses

    def lose_worker(self, worker: NodeId) -> None:
        """Assume nothing more of it. If it returns, it says again what it runs and holds."""
        attempts = [
            attempt for attempt in self._index.on(worker).values() if attempt.job == self.id
        ]
        for attempt in attempts:
            self.end(attempt, Fate.LOST)
        lost = [attempt.task for attempt in attempts]
        lost += [task.id for task in self.lose_outputs(worker) if not task.delivered]
        self.trouble.note_setbacks(lost)

    def lose_outputs(self, holder: NodeId, *, digest: bytes | None = None) -> list[Task]:
        """A worker's outputs are out of reach: all of them, or those with one damaged blob."""
        lost = []
        for stage in [*self.stages, *(merges.stage for merges in self.merges.values())]:
            for task in list(stage.held.get(holder, {}).values()):
                blobs = task.output.blobs if task.output else []
                if digest is None or any(blob.digest == digest for blob in blobs):
                    lost.append(task)
                    stage.lose_holder(task)
                    self._void_merge_around(task)
        if lost:
            self._stop(
                attempt
                for attempt in self.attempts.values()
                if attempt.phase is Phase.FETCHING and holder in attempt.holders
            )
        return lost

    def discard(self, task: Task) -> None:
        """Have a task run again, whatever it has made."""
        self.stage_of(task.id).discard_output(task)
        self._void_merge_around(task)

    def drop_part(self, task: Task) -> None:
        """Go on as if the car had never held the share."""
        self.with_parts.drop(task)
        self._stop(task.attempts)
        self.trouble.note_progress()

    def exclude(
        self, node: Node, reason: str, *, lasting: bool, reduces_only: bool = False
    ) -> None:
        worker = node.id
        self.exclusions[worker] = Exclusion(
            name=node.name, reason=reason, lasting=lasting, reduces_only=reduces_only
        )
        self._stop(
            attempt
            for attempt in self._index.on(worker).values()
            if attempt.job == self.id and not self.may_run(worker, attempt.task.kind)
        )
        for merges in self.merges.values():
            for merge in merges.stage.tasks.values():
                if merge.only_on == worker and merge.unfinished:
                    self._void_merge_around(merge)
        if not lasting and not reduces_only:
            self.lose_outputs(worker)

    def lift_passing_exclusions(self) -> None:
        self.exclusions = {worker: why for worker, why in self.exclusions.items() if why.lasting}

    def _stop(self, attempts: Iterable[Attempt]) -> None:
        for attempt in list(attempts):
            self.end(attempt, Fate.STOPPED)

    def _void_merge_around(self, task: Task) -> None:
        """The task is a merge itself, or may be one of the maps of one."""
        if merges := self.merges.get(task.id.step):
            merge = task if task.id.kind is TaskKind.MERGE else merges.merge_of(task.id)
            if merge:
                merges.void(merge)
                self._stop(merge.attempts)

    # The two rules at the top of this file

    def review(self, now: float) -> None:
        """Call after any batch of changes, and before anything is placed or reported."""
        self._settle()
        index = min(self.settled_stages, len(self.stages) - 1)
        while index and ANYWHERE in self.stages[index].queues:
            if self.stages[index - 1].all_finished:
                break
            index -= 1
        active = self.stages[index]
        ready = self._prepare_inputs(active)
        if active is not self.active or ready != self.inputs_ready:
            self._needs_placement = True
            self.ready_since = now
        self.active = active
        self.inputs_ready = ready
        for stage in (active, self.with_parts):
            if stage.newly_queued:
                stage.newly_queued = False
                self._needs_placement = True

    def take_need_for_placement(self) -> bool:
        needed = self._needs_placement
        self._needs_placement = False
        return needed

    def _settle(self) -> None:
        self.settled_stages = 0
        for stage in self.stages:
            if self.settled_stages:
                self._discard_other_versions(stage, self._before[stage].version)
            if self.awaited_workers or not stage.has_every_output:
                return
            self.settled_stages += 1

    def _discard_other_versions(self, stage: Stage, version: int) -> None:
        changed = self._input_versions.get(stage) != version
        if not changed and stage not in self._doubtful:
            return
        self._input_versions[stage] = version
        self._doubtful.discard(stage)
        for task in stage.tasks.values():
            if task.id.kind is TaskKind.PART:
                continue  # It reads its car's files, and no earlier stage.
            if changed:
                # What the task learned was about positions in another input.
                self.trouble.histories.pop(task.id, None)
            if task.output and task.output.input_version != version:
                self.discard(task)
            self._stop(attempt for attempt in task.attempts if attempt.input_version != version)

    def _note_version(self, task: TaskId, input_version: int) -> None:
        if input_version != self.input_version(task):
            self._doubtful.add(self.stage_of(task))

    def _prepare_inputs(self, active: Stage) -> bool:
        """True if they are ready. Merges are planned here, at the last moment."""
        if self.awaited_workers or not self.program:
            return False
        if (before := self._before.get(active)) is None:
            return True
        if not before.all_finished:
            return False
        if (merges := self._merges_after(before)) is None:
            return True
        if ANYWHERE in active.queues:
            merges.plan(excluded=self.exclusions)
        return merges.stage.all_finished

    def _merges_after(self, stage: Stage) -> Merges | None:
        return self.merges.get(stage.step) if stage.kind is TaskKind.MAP else None

    def check(self) -> None:
        """What must hold after every review."""
        for merges in self.merges.values():
            merges.check()
        for index, stage in enumerate(self.stages):
            stage.check()
            if 0 < index <= self.settled_stages:
                version = self.stages[index - 1].version
                for task in stage.tasks.values():
                    if task.output and task.id.kind is not TaskKind.PART:
                        assert task.output.input_version == version, "two versions are mixed"
        for attempt in self.attempts.values():
            task = self.stage_of(attempt.task).tasks[attempt.task]
            assert attempt in task.attempts
            assert task.can_be_on(attempt.worker)
            assert self._index.on(attempt.worker)[attempt.id] is attempt
            assert self.may_run(attempt.worker, attempt.task.kind)
        parts = sum(attempt.task.kind is TaskKind.PART for attempt in self.attempts.values())
        assert self.load == len(self.attempts) - parts
