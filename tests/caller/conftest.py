import functools
import textwrap

import pytest

import zmr

# Begins each script. `same` demands the plain loop's result of a map.
PRELUDE = """
import pytest, zmr
def run(fn_map, records=(1,), fn_reduce=None, **options):
    return zmr.run(fn_map, fn_reduce, list(records), **options)
def same(fn_map, records=(1, 2, 3), **options):
    got, wanted = run(fn_map, records, **options), {}
    for record in records:
        for key, value in fn_map(record):
            wanted.setdefault(key, []).append(value)
    assert got == wanted, (got, wanted)
"""


def write(folder, files):
    for name, text in dict(files).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


def runner(script, fleet):
    def run(code, files=(), env=None):
        write(script.folder, files)
        joined = {"ZMR_TOKEN": fleet.token("client"), "ZMR_BROKER": fleet.address} if fleet else {}
        return script(PRELUDE + textwrap.dedent(code), env=joined | (env or {}))

    run.on_a_fleet = bool(fleet)
    return run


@pytest.fixture(params=["locally", "on a fleet"])
def user(request, script, steady):
    """Runs a script beside some modules of its own."""
    return runner(script, steady if request.param == "on a fleet" else None)


@pytest.fixture
def fleet_user(script, steady):
    return runner(script, steady)


@pytest.fixture(params=["locally", "on a fleet"])
def anywhere(request, cluster, steady):
    with steady.connect() as fleet:
        yield functools.partial(zmr.run, cluster=cluster if request.param == "locally" else fleet)
