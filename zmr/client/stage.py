"""`zmr.stage`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

from zmr.client.options import Fold, Reduce, checked_combine, checked_reduce, takes_key
from zmr.engine.program import Step
from zmr.inputs.chunks import Reader
from zmr.inputs.files import FileInput
from zmr.protocol import limits


class EarlierStep(Reader):
    """What `zmr.stage` gives. It only describes the work, which begins with `run` or `submit`."""

    def __init__(self, step: Step, inputs: Any) -> None:
        self.step = step
        self._inputs = inputs
        self._was_read = False

    def take_inputs(self) -> Any:
        if self._was_read and isinstance(self._inputs, Iterator):
            raise ValueError(
                "this stage reads an iterator that an earlier job has used up; "
                "give zmr.stage a list, or call it again with a new iterator"
            )
        self._was_read = True
        return self._inputs

    def __iter__(self) -> NoReturn:
        raise TypeError(
            "a stage has no result of its own; give it to zmr.run as the inputs, "
            "or call zmr.run in place of zmr.stage"
        )

    def __repr__(self) -> str:
        return f"<zmr.stage {getattr(self.step.fn_map, '__name__', '')}>"


def stage(
    fn_map: Callable[..., Any],
    fn_reduce: Reduce,
    inputs: Iterable[Any],
    *,
    combine: Fold | None = None,
    batch: bool = False,
    per_car: bool = False,
) -> EarlierStep:
    """An earlier step of a job, to give as the `inputs` of the next. It is read like a mapping.

    Its result stays on the workers. With `per_car=True` each car reduces only its own pairs, and
    nothing leaves it before the next map has run there. Plain paths and items count as one car.
    """
    if per_car and isinstance(inputs, EarlierStep) and not inputs.step.per_car:
        raise ValueError(
            "a stage with per_car=True can't follow one without, whose result belongs to no one car"
        )
    step = new_step(fn_map, fn_reduce, inputs, combine=combine, batch=batch)
    step.per_car = bool(per_car)
    return EarlierStep(step, inputs)


def new_step(
    fn_map: Callable[..., Any],
    fn_reduce: Reduce,
    inputs: Any,
    *,
    combine: Fold | None,
    batch: bool,
) -> Step:
    keyed = takes_key(fn_map)
    fn_reduce = checked_reduce(fn_reduce)
    combine = checked_combine(combine, fn_reduce)
    if keyed and batch and not isinstance(inputs, FileInput):
        raise TypeError("with batch=True, only a map over files can take a key as well")
    return Step(fn_map=fn_map, fn_reduce=fn_reduce, combine=combine, keyed=keyed, batch=bool(batch))


def unwind(last: Step, inputs: Any) -> tuple[list[Step], Any]:
    """All the steps of a job in order, and what the first of them reads."""
    steps = [last]
    while isinstance(inputs, EarlierStep):
        steps.append(inputs.step)
        inputs = inputs.take_inputs()
    if len(steps) > limits.MAX_STEPS:
        raise ValueError(f"a job may have {limits.MAX_STEPS} steps; run the others as another job")
    return steps[::-1], inputs
