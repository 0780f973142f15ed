"""`zmr.run` and `zmr.submit`."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, TypedDict, Unpack

from zmr import spawn
from zmr.client import default, libraries
from zmr.client.backend import Backend
from zmr.client.call import Call
from zmr.client.cluster import Cluster
from zmr.client.feeder import Feeder
from zmr.client.job import Job
from zmr.client.options import Fold, Options, Reduce
from zmr.client.own_job import OwnJob
from zmr.client.packing import Packer
from zmr.client.progress import Bars
from zmr.client.result import Result
from zmr.client.run import Run
from zmr.client.stage import new_step, unwind
from zmr.engine.program import Program
from zmr.errors import InputError
from zmr.inputs import splits
from zmr.inputs.databases import Query
from zmr.inputs.files import FileInput
from zmr.inputs.items import Items, check_pair, refuse_readers
from zmr.protocol import limits
from zmr.protocol.model import CarChoice, JobSpec, StepSpec
from zmr.text import one_line

Inputs = Iterable[Any]


class Keywords(TypedDict, total=False):
    combine: Fold | None
    batch: bool
    cluster: Any
    reducers: int | None
    split_size: int | None
    task_timeout: float
    skip_bad_records: bool | int
    wait: float
    partial: bool
    files: Iterable[str | os.PathLike[str]]
    send: Iterable[str]
    requirements: Iterable[str]
    allow: Iterable[Any]
    progress: bool | None
    cars: Iterable[str] | Mapping[str, Any] | None
    name: str | None
    detach: bool
    every: float | None


def run(
    fn_map: Callable[..., Any], fn_reduce: Reduce, inputs: Inputs, **options: Unpack[Keywords]
) -> Result:
    """Map each record of `inputs`, group the pairs by key, reduce each group, and sort by key.

    `fn_map(value)` or `fn_map(key, value)` yields pairs, or returns a table whose last column holds
    the values. `fn_reduce(key, values)` returns the key's result. It may be one of `zmr.agg` or a
    dict of those, and None gives the list of values. `inputs` is an iterable, a mapping, a reader
    such as `zmr.lines("books/*.txt")`, or an earlier `zmr.stage`.

    Options:
        combine: folds some of a key's values into one, before they are sent.
        batch: give `fn_map` lists of consecutive values.
        cluster: where to run. By default this machine's fleet if it has one, else its own cores.
        reducers: the number of partitions.
        split_size: the most that one map task reads: bytes of a file, else records.
        task_timeout: seconds that a task may go without finishing a record (600).
        skip_bad_records: skip a record that fails twice; True allows 1,000, a number that many.
        wait: seconds that the job may get nowhere, for want of a broker, a worker or a car (30).
        partial: finish without the cars that hold a share and stay away.
        files: files to put in each task's working folder.
        send: what to send although the job's code doesn't name it: variables, a package's files
            and environment variables, as in ["config.LIMIT", "mypackage/tables", "$REGION"].
        requirements: packages that the job needs on the workers, such as "numpy>=2".
        allow: more classes that data from other machines may hold, or their dotted names.
        progress: show progress bars. By default, on a terminal or in a notebook.
        cars: whose shares to read: a list of names, or a dict of label to one or several values.
        name: what the status and `zmr.attach` call the job. By default, the name of `fn_map`.
    """
    if options.get("detach"):
        raise ValueError("zmr.run waits for its result, so detach=True is for zmr.submit")
    call, backend = _prepare(fn_map, fn_reduce, inputs, dict(options), snapshot=False)
    run = _adopted(call, backend)
    Feeder(run, backend=backend, call=call).run()  # In this thread: the inputs may be tied to it.
    job = OwnJob(run, backend)
    try:
        return job.result()
    finally:
        job.cancel()  # whatever interrupted the wait, nobody could ever ask for the result


def submit(
    fn_map: Callable[..., Any], fn_reduce: Reduce, inputs: Inputs, **options: Unpack[Keywords]
) -> Job:
    """Start a job as `zmr.run` does, and return at once.

    More options, on a fleet:
        detach: return once the fleet has the job on disk. The caller may then go, and any client
            may `zmr.attach` to it. It waits for its cars without limit, unless `wait` is given.
        every: seconds after which each car of a detached job brings its part up to date.
    """
    call, backend = _prepare(fn_map, fn_reduce, inputs, dict(options), snapshot=True)
    if call.spec.detached:
        from zmr.client import detached

        assert isinstance(backend, Cluster)
        return detached.hand_over(call, backend)
    run = _adopted(call, backend)
    feeder = Feeder(run, backend=backend, call=call)
    thread = threading.Thread(target=feeder.run, name=f"zmr {run.id}", daemon=True)
    thread.start()
    return OwnJob(run, backend, feeder=thread)


def _prepare(
    fn_map: Any, fn_reduce: Any, inputs: Any, keywords: dict[str, Any], *, snapshot: bool
) -> tuple[Call, Backend]:
    cluster = keywords.pop("cluster", None)
    if unknown := keywords.keys() - Keywords.__annotations__.keys():
        known = ", ".join(Keywords.__annotations__)
        raise TypeError(f"no option {min(unknown)!r}; there are {known}")
    if keywords.get("detach"):
        keywords.setdefault("wait", limits.FOREVER)
    options = Options(**keywords)
    last_step = new_step(fn_map, fn_reduce, inputs, combine=options.combine, batch=options.batch)
    steps, inputs = unwind(last_step, inputs)

    source = _source(inputs, keyed=steps[0].keyed, snapshot=snapshot)
    reader = source if isinstance(source, FileInput) else None
    files = splits.list_files(reader) if reader else []
    if isinstance(source, Items):
        source.check_split_size(options.split_size)
    else:
        own_files = [file for _, run in files for file in run]
        splits.check_split_size(source, files=own_files, shares={}, size=options.split_size)

    shares = reader.shares if reader else ()
    if options.cars and not shares:
        raise ValueError("cars= chooses whose shares to read, so it needs a fleet:// path")
    if options.every and not shares:
        raise ValueError("every= has the cars read their shares again, so it needs a fleet:// path")
    backend = _backend(cluster, options, on_cars=bool(shares))
    on_fleet = backend.remote and isinstance(backend, Cluster)
    if options.detach and not on_fleet:
        raise ValueError(
            "detach=True needs a fleet to keep the job; leave it out to try the job here, "
            "or start zmr-broker, or run `zmr login`"
        )
    packer = Packer(remote=backend.remote, send=options.send)
    program = Program(
        steps=steps,
        reader=reader,
        split_size=options.split_size,
        allow=options.allow if on_fleet else None,
    )
    packed = packer.program(program, options.files)
    if options.detach:
        packer.refuse_zmrs_internals()
    used = libraries.used_by(program, packer)
    spec = JobSpec(
        name=options.name or _name_of(fn_map),
        sender=backend.name,
        python=spawn.PYTHON,
        requirements=options.requirements,
        steps=tuple(StepSpec(per_car=s.per_car, combines=s.combines) for s in steps),
        shares=shares,
        has_splits=bool(files) or not shares,
        remote=backend.remote,
        task_timeout=options.task_timeout,
        skips=options.skip_bad_records,
        wait=options.wait,
        partial=options.partial,
        cars=options.cars or CarChoice(),
        detached=options.detach,
        every=options.every or 0,
        if_lacking=reader.requirements if reader and on_fleet else (),
        libraries=used,
        library_settings=libraries.settings() if used and not backend.remote else {},
    )
    call = Call(
        spec=spec, options=options, inputs=source, files=files, packer=packer, program=packed
    )
    return call, backend


def _adopted(call: Call, backend: Backend) -> Run:
    run = Run(
        call.spec,
        shared_paths=call.shared_paths,
        codec=call.packer.codec,
        bars=Bars(call.options.progress),
        changed=backend.changed,
        answering=lambda: backend.answering,
    )
    backend.adopt(run)
    return run


def _name_of(fn: Any) -> str:
    """A lambda has no name, so it goes by where it was written."""
    while isinstance(fn, partial):
        fn = fn.func
    name = str(getattr(fn, "__name__", type(fn).__name__))
    if name == "<lambda>" and (code := getattr(fn, "__code__", None)):
        name = f"lambda at {os.path.basename(code.co_filename)}:{code.co_firstlineno}"
    return one_line(name)[: limits.MAX_NAME]


def _backend(cluster: Any, options: Options, *, on_cars: bool) -> Backend:
    if cluster is None:
        cluster = default.cluster()
    if isinstance(cluster, Cluster):
        if on_cars and not cluster.remote:
            raise InputError(
                "fleet:// paths need a fleet; start zmr-broker if this is its car, "
                "or else run `zmr login` or use zmr.connect"
            )
        return cluster
    if not isinstance(cluster, getattr(sys.modules.get("distributed"), "Client", ())):
        raise TypeError(
            f"cluster must be a zmr.LocalCluster, zmr.connect() or a Dask client, not {cluster!r}"
        )
    from zmr.client.dask import REFUSED, DaskBackend

    refused = [f"{o}=" for o in REFUSED if getattr(options, o) != getattr(Options(), o)]
    if on_cars:
        refused.append("fleet:// paths")
    if refused:
        raise ValueError(f"a Dask cluster can't honour {', '.join(refused)}")
    return DaskBackend(cluster)


def _source(inputs: Any, *, keyed: bool, snapshot: bool) -> FileInput | Items:
    if isinstance(inputs, FileInput):
        return inputs
    if isinstance(inputs, Query):
        rows = inputs.source(keyed=keyed)
        return (
            rows
            if isinstance(rows, FileInput)
            else Items(chain.from_iterable(rows), keyed, fresh=True)
        )
    if isinstance(inputs, str | bytes | os.PathLike):
        raise TypeError(f"inputs is one string; to read files, pass zmr.lines({inputs!r:.100})")
    if isinstance(inputs, Mapping | list | tuple | set | frozenset):
        refuse_readers(inputs.values() if isinstance(inputs, Mapping) else inputs)
    if isinstance(inputs, Mapping):
        inputs = list(inputs.items() if keyed else inputs.values())
    elif snapshot and isinstance(inputs, list | set):
        inputs = list(inputs)
    if not (isinstance(inputs, Iterable) or hasattr(inputs, "__getitem__")):
        raise TypeError(f"inputs must be an iterable or a reader, not {type(inputs).__name__}")
    if keyed and isinstance(inputs, Sequence) and inputs:
        check_pair(inputs[0])
    return Items(inputs, keyed)
