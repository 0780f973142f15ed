"""Run the tasks of one job, one at a time, and say how each ended."""

import os
from pathlib import Path

from msgspec import msgpack
from msgspec.structs import replace

from zmr.caller import folders, remade, unsent
from zmr.data.blocks import Unsendable
from zmr.data.memory import Budget
from zmr.engine import counters, layout
from zmr.engine.context import Failed, TaskContext, blame
from zmr.engine.cursor import NOWHERE, Cursor
from zmr.engine.loader import Loader
from zmr.engine.mapper import Mapper
from zmr.engine.merger import merge
from zmr.engine.purity import PurityCheck
from zmr.engine.reducer import Reducer
from zmr.errors import FileChanged, InputError
from zmr.inputs import earlier_steps, items, splits
from zmr.inputs.listing import list_by_file, list_shares
from zmr.protocol.model import Cause, Fault, LocalBlob, TaskKind
from zmr.protocol.tasks import Listing, ProcessSetup, TaskOrder, TaskResult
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
        self._purity: PurityCheck  # once the program is loaded

    def run(self, order: TaskOrder) -> TaskResult:
        done = self._run(order)
        world = self._loader.world
        remade.check_what_was_made()
        if unsent.uses:  # The job may have caught the error, or skipped the record.
            fault = done.fault or Fault(Cause.PROGRAM, "")
            return TaskResult.failed(replace(fault, cause=Cause.PROGRAM, error=unsent.uses[0]))
        if done.fault and done.fault.cause is Cause.RAISED and world:
            notes = [folders.advice(done.fault.error), world.other_versions()]
            done.fault.error = "\n".join(filter(None, [done.fault.error, *notes]))
        return done

    def close(self) -> None:
        """Only needed where the process will go on to serve another job."""
        if self._loader.world:
            self._loader.world.close()

    def _run(self, order: TaskOrder) -> TaskResult:
        self._cursor.move(NOWHERE, 0)
        # A car may keep thousands of outputs for months, so none of those stays in memory.
        spool = Spool(str(layout.output(self._folder, order.attempt)), to_disk=order.by_file)
        try:
            return self._attempt(order, spool)
        except Failed as failed:
            fault = failed.fault
        except FileChanged as error:
            fault = _plain_fault(Cause.CHANGED, error)
        except InputError as error:
            fault = _plain_fault(Cause.INPUT, error)
        except NoRoom as error:
            fault = _plain_fault(Cause.UNFIT, error)
        except Damaged as error:
            fault = _plain_fault(Cause.DAMAGED, error)
        except Unsendable as error:
            fault = _fault(error.__cause__ or error, f"sending key {brief(error.key)}")
        except BaseException as error:
            fault = _fault(error, "" if self._budget else "loading the job's program")
        finally:
            spool.close(keep=True)
        return TaskResult.failed(fault)

    def _attempt(self, order: TaskOrder, spool: Spool) -> TaskResult:
        for local in [*order.inputs, *([] if self._budget else order.program)]:
            if not blobs.intact(local):
                raise Failed(Fault(Cause.DAMAGED, "a blob is damaged", digest=local.blob.digest))
            self._cursor.tick()
        loader = self._loader
        if loader.load(order.program):
            assert loader.world
            self._purity = PurityCheck(loader.program.steps)
            loader.world.around_users_import = self._purity.excusing
        if not self._budget:
            self._budget = Budget(min(self._setup.budget, (loader.caller or self._setup).budget))
        context = TaskContext(
            order=order,
            step=loader.program.steps[order.task.step],
            reader=None if order.task.step else loader.program.reader,
            codec=loader.codec,
            cursor=self._cursor,
            budget=self._budget,
            spool=spool,
            counters=counters.begin(),
        )
        outputs = self._perform(context)
        context.tally.filled = self._purity.finish(context)
        context.tally.counters = counters.sendable(context.counters)
        return TaskResult(outputs, context.tally)

    def _perform(self, context: TaskContext) -> list[LocalBlob]:
        match context.order.task.kind:
            case TaskKind.MAP:
                return self._map(context)
            case TaskKind.REDUCE:
                return Reducer(context, self._purity).run()
            case TaskKind.MERGE | TaskKind.PACK:
                return merge(context)
            case TaskKind.LIST:
                return self._list(context)
            case TaskKind.PART:
                raise AssertionError("a car runs its part as tasks of the other kinds")

    def _map(self, context: TaskContext) -> list[LocalBlob]:
        mapper = Mapper(context, self._purity)
        [source] = context.order.inputs
        if context.order.task.step:
            return mapper.run(earlier_steps.read(source, context.codec, keyed=context.step.keyed))
        if (reader := context.reader) is None:
            return mapper.run(items.read(source.extents, context.codec))
        block = reader.block
        if context.step.batch:
            block = max(block, context.budget.size // (8 * reader.memory_factor))
        chunks = splits.read(
            reader,
            source.extents,
            shares=self._shares,
            block=block,
            after_piece=mapper.end_of_piece,
        )
        return mapper.run(chunks)

    def _list(self, context: TaskContext) -> list[LocalBlob]:
        assert context.reader
        for name, path in self._shares.items():
            if not os.path.isdir(path):
                raise Failed(Fault(Cause.UNFIT, f"the folder that it shares as {name} is gone"))
        order = context.order
        size = self._loader.program.split_size
        if order.by_file:
            earlier = Listing()
            if order.inputs:
                earlier = msgpack.decode(blobs.read_all(order.inputs[0]), type=Listing)
            listing = list_by_file(
                context.reader, car=order.car, shares=self._shares, size=size, earlier=earlier
            )
            if order.inputs and listing == earlier:
                return []  # This spares the car's flash memory a copy in every round.
        else:
            slots = self._setup.slots
            listing = list_shares(
                context.reader, car=order.car, shares=self._shares, slots=slots, size=size
            )
        return [blobs.hold([context.spool.append(msgpack.encode(listing))])]


def _plain_fault(cause: Cause, error: Exception) -> Fault:
    """For one of zmr's own errors, whose words need no traceback."""
    return Fault(cause, printable(str(error), 4000))


def _fault(error: BaseException, where: str) -> Fault:
    failed = blame(error, where)
    assert isinstance(failed, Failed)
    return failed.fault
