"""Run the tasks of one job, one at a time, and say how each ended."""

import os
from pathlib import Path

from msgspec import msgpack
from msgspec.structs import replace

from zmr.caller import unsent
from zmr.data.blocks import Unsendable
from zmr.data.memory import Budget
from zmr.engine import counters, layout
from zmr.engine.context import Failed, TaskContext, blame
from zmr.engine.cursor import NOWHERE, Cursor
from zmr.engine.mapper import Mapper
from zmr.engine.output import merge
from zmr.engine.program import Loader
from zmr.engine.purity import PurityCheck
from zmr.engine.reducer import Reducer
from zmr.errors import InputError
from zmr.inputs import items, splits
from zmr.inputs.survey import survey
from zmr.protocol.model import Cause, Fault, LocalBlob, Tally, TaskKind
from zmr.protocol.tasks import ProcessSetup, TaskOrder, TaskResult
from zmr.store import blobs
from zmr.store.blobs import Damaged, NoRoom, Spool
from zmr.text import brief, printable


class Runner:
    def __init__(self, setup: ProcessSetup, cursor: Cursor) -> None:
        self._setup = setup
        self._cursor = cursor
        self._folder = Path(os.fsdecode(setup.folder))
        self._shares = {name: os.fsdecode(path) for name, path in setup.shares.items()}
        self._loader = Loader(
            layout.scratch(self._folder), os.fsdecode(setup.packages), guest=setup.guest
        )
        self._budget: Budget | None = None
        self._purity: dict[str, PurityCheck] = {}  # by function

    def run(self, work: TaskOrder) -> TaskResult:
        done = self._run(work)
        if world := self._loader.world:
            world.variables.check_what_was_made()
        if unsent.uses:  # The job may have caught the error, or skipped the record.
            fault = done.fault or Fault(Cause.PROGRAM, "")
            return TaskResult(
                [], Tally(), replace(fault, cause=Cause.PROGRAM, error=unsent.uses[0])
            )
        if done.fault and done.fault.cause is Cause.RAISED and world:
            done.fault.error = "\n".join(filter(None, [done.fault.error, world.other_versions()]))
        return done

    def close(self) -> None:
        """Only needed where the process will go on to serve another job."""
        if self._loader.world:
            self._loader.world.close()

    def _run(self, work: TaskOrder) -> TaskResult:
        self._cursor.move(NOWHERE, 0)
        spool = Spool(str(layout.output(self._folder, work.attempt)))
        try:
            return self._attempt(work, spool)
        except Failed as failed:
            fault = failed.fault
        except InputError as error:
            fault = Fault(Cause.INPUT, printable(str(error), 4000))
        except NoRoom as error:
            fault = Fault(Cause.UNFIT, printable(str(error), 4000))
        except Damaged as error:
            fault = Fault(Cause.DAMAGED, printable(str(error), 4000))
        except Unsendable as error:
            fault = _fault(error.__cause__ or error, f"sending key {brief(error.key)}")
        except BaseException as error:
            fault = _fault(error, "" if self._budget else "loading the job's program")
        finally:
            spool.close(keep=True)
        return TaskResult([], Tally(), fault)

    def _attempt(self, work: TaskOrder, spool: Spool) -> TaskResult:
        for local in [*work.inputs, *([] if self._budget else work.program)]:
            if not blobs.intact(local):
                raise Failed(Fault(Cause.DAMAGED, "a blob is damaged", digest=local.blob.digest))
            self._cursor.tick()
        loader = self._loader
        loader.load(work.program)
        if not self._budget:
            self._budget = Budget(min(self._setup.budget, (loader.caller or self._setup).budget))
        attempt = TaskContext(
            work, loader.program, loader.codec, self._cursor, self._budget, spool, counters.begin()
        )
        outputs = self._perform(attempt)
        attempt.tally.counters = counters.sendable(attempt.counters)
        return TaskResult(outputs, attempt.tally)

    def _check_of(self, function: str) -> PurityCheck:
        if function not in self._purity:
            self._purity[function] = PurityCheck(function, self._loader.program, self._loader.codec)
        return self._purity[function]

    def _perform(self, attempt: TaskContext) -> list[LocalBlob]:
        program, work = attempt.program, attempt.work
        if work.task.kind is TaskKind.REDUCE:
            return Reducer(
                attempt, os.fsdecode(attempt.spool.path), self._check_of("fn_reduce")
            ).run()
        if work.task.kind is TaskKind.MERGE:
            return merge(attempt)
        if program.reader is None:
            return Mapper(attempt, self._check_of("fn_map")).run(
                items.read(work.inputs[0].extents, attempt.codec)
            )
        if work.task.kind is TaskKind.MAP:
            block = program.reader.block
            if program.batch:
                block = max(block, attempt.budget.size // (8 * program.reader.memory_factor))
            mapper = Mapper(attempt, self._check_of("fn_map"))
            extents = work.inputs[0].extents
            return mapper.run(
                splits.read(program.reader, extents, self._shares, block, mapper.end_of_piece)
            )
        setup = self._setup
        for name in (name for name, path in self._shares.items() if not os.path.isdir(path)):
            raise Failed(Fault(Cause.UNFIT, f"the folder that it shares as {name} is gone"))
        found = survey(program.reader, setup.worker, self._shares, setup.slots, program.split_size)
        return [blobs.hold([attempt.spool.append(msgpack.encode(found))])]


def _fault(error: BaseException, where: str) -> Fault:
    failed = blame(error, where)
    assert isinstance(failed, Failed)
    return failed.fault
