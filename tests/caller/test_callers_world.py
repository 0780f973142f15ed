"""A task sees what its caller does: the variables of its modules, and its settings."""

import decimal
import logging
import os
import shutil
import subprocess
import sys
import time
import warnings
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from uv import find_uv_bin

import zmr
from tests.conftest import share
from tests.jobs import plain_loop


def test_every_decorator_in_functools_works(user):
    user("""
        from functools import *
        @total_ordering
        class Sensor:
            def __eq__(self, other): return False
            def __lt__(self, other): return True
            @lru_cache(typed=True)
            def scaled(self, raw, factor=1): return raw * factor
            @cached_property
            def gain(self): return 7
            @singledispatchmethod
            def kind(self, value): return "any"
            @kind.register
            def _(self, value: int): return "whole"
            doubled = partialmethod(scaled, factor=2)
            __hash__ = object.__hash__
        @singledispatch
        def size(value): return 1
        @size.register
        def _(value: list): return sum(map(size, value))
        @cache
        def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
        sensor, backwards = Sensor(), cmp_to_key(lambda a, b: b - a)
        same(lambda n: [(n, (
            sensor.scaled(120, 4), sensor.doubled(n), sensor.gain, sensor.kind(n), sensor.kind(""),
            sensor >= sensor, size([[1, 2], 3]), fib(40), fib.cache_info().maxsize, fib.__name__,
            sorted([1, 2], key=backwards),
        ))])
    """)


def test_what_the_caller_set_arrives_however_it_is_reached(user):
    config = """
        import dataclasses, enum, functools, pathlib
        PATH, ZONE, THING, HOOK, LIMIT, GONE = None, None, None, abs, 0, 1
        UNSET, TABLE = object(), {"a": 0}
        def limit(): return LIMIT
        def default(value=UNSET, scale=1): return value is UNSET, scale
        def bound(table): return lambda: table["a"]
        from_table = bound(TABLE)
        HANDLERS = {"limit": limit, "lambda": lambda: LIMIT + 1}
        def plain(): return "plain"
        @functools.singledispatch
        def show(value): return "any"
        class Gear(enum.Enum):
            LOW = 1
        @dataclasses.dataclass
        class Car:
            tags: list = dataclasses.field(default_factory=list)
            mark: object = UNSET
            wheels = 4
            def count(self): return self.wheels
    """
    user(
        """
        import functools, importlib, pathlib, zoneinfo, config, other
        from config import TABLE, UNSET
        class Mine:
            n = 5
        def wrap(function):
            return functools.wraps(function)(lambda: function() + " wrapped")
        config.PATH = pathlib.Path(config.__file__).with_name("beside.csv")
        config.ZONE, config.THING = zoneinfo.ZoneInfo("Asia/Tokyo"), Mine()
        config.HOOK, config.LIMIT, config.NEW, TABLE["a"] = (lambda n: -n), 9, "new", 3
        config.plain, config.default.__defaults__ = wrap(config.plain), (UNSET, 2)
        config.Car.wheels, config.Gear.LOW.ratio = 3, 4.5
        config.show.register(int, lambda value: "whole")
        del config.GONE
        same(lambda n: [(n, (
            config.PATH, config.ZONE, config.THING.n, isinstance(config.THING, Mine),
            config.HOOK(n), [handler() for handler in config.HANDLERS.values()],
            getattr(config, "NE" + "W"), hasattr(config, "GONE"), config.from_table(),
            config.plain(), config.default(), config.default(UNSET), TABLE is config.TABLE,
            config.Car().count(), config.Car().tags, config.Car().mark is UNSET,
            config.Gear.LOW.ratio, config.show(1), other.LIMIT, other.limit(),
        ))])
        same(lambda n: [(n, importlib.import_module("config").LIMIT)])
        SCALE = 6
        same(lambda n: [(n, (globals().get("SCALE"), eval("SCALE + 1")))])
        """,
        {"config.py": config, "other.py": "from config import LIMIT, limit"},
    )


def test_imports_are_replayed_without_doing_anything_twice(user):
    user(
        """
        import registry, plugin, decimal
        registry.NAMES.append("caller")
        registry.root.children.append(registry.leaf)
        decimal.getcontext().prec = 5
        def fn_map(n):
            before = list(registry.NAMES)
            import plugin, late
            yield n, (before, list(registry.NAMES), late.SEEN, decimal.getcontext().prec)
            yield "tree", registry.root.children[0] is registry.leaf
            yield "tree", registry.leaf.parent is registry.root
        same(fn_map)
        """,
        {
            "registry.py": """
                import types
                NAMES = []
                root = types.SimpleNamespace(children=[])
                leaf = types.SimpleNamespace(parent=root)
            """,
            "plugin.py": "import decimal, registry\n"
            "registry.NAMES.append('plugin')\ndecimal.getcontext().prec = 9",
            "late.py": "from registry import NAMES\nSEEN = len(NAMES)",
        },
    )


def test_what_cannot_be_sent_is_an_error_only_when_it_is_used(user):
    store = """
        import concurrent.futures, functools, logging, sqlite3, threading
        from os import environ
        LOCK, OWN, LOG = threading.Lock(), sqlite3.connect(":memory:"), logging.getLogger("store")
        POOL = concurrent.futures.ThreadPoolExecutor(1)
        SET = None
        SWAPPED, FILLED = sqlite3.connect(":memory:"), sqlite3.connect(":memory:")
        class Cache:
            def __init__(self): self.lock, self.entries = threading.RLock(), {}
            @functools.cached_property
            def db(self): return sqlite3.connect(":memory:")
        CACHE = Cache()
        def read():
            with LOCK, CACHE.lock:
                one = OWN.execute("SELECT 1").fetchone()
                return one, CACHE.entries, POOL.submit(abs, -2).result(), "PATH" in environ
    """
    user(
        """
        import sqlite3, store
        store.SET, store.SWAPPED = (n for n in [1]), sqlite3.connect(":memory:")
        store.FILLED.executescript("CREATE TABLE t (n); INSERT INTO t VALUES (1)")
        store.CACHE.entries["a"] = store.CACHE.db.total_changes
        same(lambda n: [(n, store.CACHE.db.total_changes)])
        same(lambda n: [(n, store.read())])
        def swallowing(name):
            try:
                bool(getattr(store, name))
            except:
                pass
        for name in ("SET", "SWAPPED", "FILLED"):
            with pytest.raises(zmr.TaskError, match=f"store.{name} can't be sent"):
                run(swallowing, [name], send=[f"store.{name}"])
        with pytest.raises(zmr.TaskError, match="store.SET can't be sent.*generator"):
            run(lambda n: [(n, next(store.SET))], skip_bad_records=True)
        """,
        {"store.py": store},
    )


def test_a_packages_own_paths_lead_to_its_files(user):
    user(
        """
        import pathlib, tables
        tables.CHOSEN = tables.HERE / "b.txt"
        read = lambda path: pathlib.Path(path).read_text()
        same(lambda n: [(n, (read(tables.FILES["a"]), tables.CHOSEN))])
        tables.units.FACTOR = 3
        same(tables.scaled)
        """,
        {
            "tables/__init__.py": "import pathlib\nHERE = pathlib.Path(__file__).parent\n"
            "FILES, CHOSEN = {'a': str(HERE / 'a.txt')}, HERE / 'a.txt'\n"
            "from . import units\ndef scaled(n): yield n, n * units.FACTOR",
            "tables/units.py": "FACTOR = 1",
            "tables/a.txt": "a",
            "tables/b.txt": "b",
        },
    )


def test_the_inputs_may_bring_code_that_names_more(user):
    user(
        """
        import config
        config.LIMIT, TABLE = 5, [1]
        class Item:
            def read(self): return config.LIMIT, TABLE
        same(lambda item: [(0, (item.read(), item.read()[1] is TABLE))], [Item(), Item()])
        same(lambda function: [(0, function())], [config.limit, lambda: TABLE])
        """,
        {"config.py": "LIMIT = 0\ndef limit(): return LIMIT"},
    )


def test_a_variable_may_be_named_within_a_query(user):
    user("""
        import duckdb, pandas
        LIMIT, speeds = 20, pandas.DataFrame({"speed": [10, 30, 50]})
        same(lambda n: [(n, len(pandas.DataFrame({"speed": [n, 30]}).query("speed > @LIMIT")))])
        same(lambda n: [(n, duckdb.sql(f"SELECT sum(speed) + {n} FROM speeds").fetchall())])
    """)


def test_the_environment_and_a_patched_library_are_the_callers(user):
    user(
        """
        import functools, json, math, os, string, unittest.mock, time
        same(lambda n: [(n, os.environ.get("REGION"))])
        dumps = json.dumps
        json.dumps = lambda value: dumps(value) + "!"
        json.loads = functools.partial(json.loads, parse_int=float)
        json.JSONEncoder.default = lambda self, value: "odd"
        math.erf, string.octdigits = math.erfc, "01"
        same(lambda n: [(json.dumps(1j), (repr(json.loads("1")), math.erf(0), string.octdigits))])
        with unittest.mock.patch("time.ctime"), pytest.raises(zmr.TaskError, match="time.ctime"):
            run(lambda n: [(n, str(time.ctime()))])
        """,
        env={"REGION": "north"},
    )


def test_what_the_script_has_registered_so_far_arrives(user):
    user("""
        import mimetypes
        kind = lambda n: [(n, mimetypes.guess_type("trip.mf4")[0])]
        same(kind)
        if __name__ == "__main__":
            mimetypes.add_type("application/x-mdf", ".mf4")
            same(kind)
    """)


def test_the_callers_own_use_of_cloudpickle_does_not_change(user):
    user(
        """
        import importlib.util, sys, cloudpickle
        spec = importlib.util.spec_from_file_location("rules", "elsewhere/rules.py")
        rules = sys.modules["rules"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(rules)
        before = cloudpickle.dumps(rules.fn_map)
        same(rules.fn_map)
        assert cloudpickle.dumps(rules.fn_map) == before
        """,
        {"elsewhere/rules.py": "def fn_map(n): yield n, n"},
    )


def test_a_class_that_registers_itself_does_so_once(user):
    base = """
        import abc
        NAMES, CLASSES = [], {}
        class Parser(abc.ABC):
            def __init_subclass__(cls):
                NAMES.append(cls.__name__)
                CLASSES[cls.__name__] = cls
            def parse(self): return 10
    """
    user(
        """
        import base
        class Mine(base.Parser):
            def parse(self): return 100
        base.Parser.register(int)
        same(lambda n: [(n, (
            base.CLASSES["Mine"]().parse(), list(base.NAMES), base.CLASSES["Mine"] is Mine,
            len(base.Parser.__subclasses__()), isinstance(n, base.Parser),
        ))])
        """,
        {"base.py": base},
    )


def test_what_the_caller_made_on_demand_or_chose_before_an_import(user):
    files = {
        "config.py": """
            import functools, sqlite3, threading
            UNITS, lock, _db = "km", threading.Lock(), None
            @functools.cache
            def settings(): return {"rate": 1}
            def db():
                global _db
                if _db is None:
                    _db = sqlite3.connect(":memory:")
                    _db.executescript("CREATE TABLE t (n); INSERT INTO t VALUES (1)")
                return _db
            def rows(n):
                with lock:
                    yield n, db().execute("SELECT count(*) FROM t").fetchone()
        """,
        "units.py": """
            import config
            if config.UNITS == "miles":
                def distance(n): return n / 1.6
            else:
                def distance(n): return n
        """,
        "late.py": "from config import UNITS",
    }
    user(
        """
        import types, config
        config.UNITS, config.settings()["rate"] = "miles", 10
        import units
        options = types.SimpleNamespace()
        options.lock = False
        same(lambda n: [(n, (units.distance(n), config.settings()["rate"]))])
        def late(n):
            import late
            yield n, late.UNITS
        same(late)
        config.db()
        same(config.rows)
        config.db().execute("INSERT INTO t VALUES (2)")
        with pytest.raises(zmr.TaskError, match="config._db can't be sent"):
            run(config.rows)
        """,
        files,
    )


def test_unseeded_generators_differ_from_process_to_process(user):
    draws = """
        import random, numpy
        PLAIN, NUMPYS = random.Random(), numpy.random.default_rng()
        SEEDED = random.Random(1)
        def unseeded(n): return [(PLAIN.random(), 1), (NUMPYS.random(), 1)]
        def seeded(n): yield SEEDED.random(), 1
    """
    user(
        """
        import draws
        assert len(run(draws.unseeded, range(100))) == 200
        with pytest.raises(zmr.TaskError, match="'SEEDED'"):
            run(draws.seeded, range(100))
        import numpy
        rng = numpy.random.default_rng()
        assert len(run(lambda n: [(rng.random(), 1)], range(100), split_size=10)) == 100
        rng = numpy.random.default_rng(0x87351080E25CB0FAD77A44A3BE03B491)
        with pytest.raises(zmr.TaskError, match="'rng'"):
            run(lambda n: [(rng.random(), 1)])
        """,
        {"draws.py": draws},
    )


def test_a_marker_is_still_itself_in_the_reduce_and_the_result(user):
    user(
        """
        import marks
        MINE = object()
        pairs = lambda n: [(0, MINE), (0, marks.missing()), (0, n)]
        found = lambda _, values: [v is MINE or v is marks.MISSING for v in values]
        assert run(pairs, [1, MINE], found) == {0: [True, True, False, True, True, True]}
        assert run(pairs) == {0: [MINE, marks.MISSING, 1]}
        """,
        {"marks.py": "MISSING = object()\ndef missing(): return MISSING"},
    )


# Each is the source of a value, which may read the module's other variables.
VALUES = st.sampled_from(
    [
        "1",
        "'text'",
        "None",
        "(1, [2])",
        "{'key': [0]}",
        "{1, 'a'}",
        "{m}Box(3)",
        "{m}Box([{m}V0])",
        "[{m}V0, {m}V1]",
        "{m}V1",
        "(lambda: {m}V0)",
        "{m}first",
        "{m}closing([4])",
        "functools.partial({m}show, {m}V0)",
        "functools.cache({m}closing(5))",
        "{m}Box(6).get",
        "datetime.date(2026, 1, 1)",
    ]
)
MODULE = """
import datetime, functools
class Box:
    scale = 1
    def __init__(self, held): self.held = held
    def get(self): return self.held
def first(): return V0
def closing(value): return lambda: value
def decorated(function): return functools.wraps(function)(lambda: [function()])
@decorated
def last(): return V2
def show(value, depth=0):
    if depth > 5: return "..."
    if isinstance(value, Box): return "Box", value.scale, show(value.held, depth + 1)
    if isinstance(value, dict): value = list(value.items())
    if isinstance(value, set): value = sorted(map(str, value))
    if isinstance(value, (list, tuple)): return [show(each, depth + 1) for each in value]
    if isinstance(value, functools.partial): return show(value.args, depth + 1)
    return show(value(), depth + 1) if callable(value) else value
def change(value):
    if isinstance(value, list): value.append(7)
    if isinstance(value, dict): value["more"] = 8
    if isinstance(value, Box): value.held = 9
HANDLERS = {"first": lambda: first(), "last": last}
V0 = V1 = V2 = 0
"""
NAMES = st.sampled_from(["V0", "V1", "V2"])
CHANGES = st.one_of(
    st.builds("m.{} = {}".format, NAMES, VALUES),
    st.builds("m.change(m.{})".format, NAMES),
    st.builds("m.first = m.closing({})".format, VALUES),
    st.sampled_from(
        [
            "m.last = m.decorated(m.last)",
            "m.first, m.last = m.last, m.first",
            "m.Box.scale = 2",
            "m.Box.get = lambda self: 'patched'",
            "m.HANDLERS['more'] = lambda: m.V1",
        ]
    ),
)
WAYS = [
    "m.V0, m.V1, m.V2",
    "m.first(), m.last()",
    "[handler() for handler in m.HANDLERS.values()]",
    "[getattr(m, f'V{n}') for n in range(3)]",
    "vars(m)['V1'], m.V0 is m.V1 and isinstance(m.V0, (list, dict, m.Box))",
    "captured, m.Box(0).get()",
]


@settings(max_examples=40)
@given(st.lists(st.tuples(NAMES, VALUES), max_size=4), st.lists(CHANGES, max_size=5))
def test_generated_modules_give_what_the_loop_gives(
    anywhere, tmp_path_factory, monkeypatch, made, changes
):
    name = (folder := tmp_path_factory.mktemp("generated")).name
    source = MODULE + "".join(f"{variable} = {value}\n" for variable, value in made)
    (folder / f"{name}.py").write_text(source.replace("{m}", ""))
    script = {"__name__": "__main__"}
    with monkeypatch.context() as patch:
        patch.syspath_prepend(folder)
        lines = [f"import datetime, functools, {name} as m", *changes, "captured = m.V2"]
        exec("\n".join(lines).replace("{m}", "m."), script)
        try:
            fn_map = eval(
                f"lambda way: [(way, m.show([{', '.join(f'[{w}]' for w in WAYS)}][way]))]", script
            )
            records = range(len(WAYS))
            assert anywhere(fn_map, None, records) == plain_loop(fn_map, None, records)
        finally:
            del sys.modules[name]


def one(anywhere, compute, **options):
    return anywhere(lambda _: [(0, compute())], None, [0], **options)[0][0]


def test_the_decimal_context_holds(anywhere):
    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
        assert one(anywhere, lambda: str(round(decimal.Decimal("2.345"), 2))) == "2.35"
    assert one(anywhere, lambda: str(round(decimal.Decimal("2.345"), 2))) == "2.34"


def test_warning_filters_hold(anywhere):
    class Worn(UserWarning):
        pass

    with warnings.catch_warnings(action="error", category=Worn):
        assert one(anywhere, lambda: warnings.warn("another kind", stacklevel=1)) is None
        with pytest.raises(zmr.TaskError, match="Worn: tyres"):
            one(anywhere, lambda: warnings.warn("tyres", Worn, stacklevel=1))


def test_the_settings_of_numpy_and_pandas_hold(anywhere):
    def shown():
        import numpy
        import pandas

        return str(numpy.array([1 / 3])), pandas.Series([1 / 3]).to_string()

    with np.errstate(divide="raise"), pytest.raises(zmr.TaskError, match="FloatingPointError"):
        one(anywhere, lambda: np.float64(1) / 0)
    with np.printoptions(precision=2), pd.option_context("display.precision", 3):
        assert one(anywhere, shown) == ("[0.33]", "0    0.333")


def test_the_interpreters_limits_hold(user):
    user("""
        import calendar, sys
        sys.setrecursionlimit(5000)
        sys.set_int_max_str_digits(0)
        calendar.setfirstweekday(6)
        def depth(n): return n and 1 + depth(n - 1)
        same(lambda n: [(n, (depth(3000), len(str(10**5000)), calendar.weekheader(2)))])
    """)


@pytest.mark.parametrize("zone", ["Pacific/Auckland", "EST5", "a file"])
def test_the_time_zone_is_the_callers(anywhere, monkeypatch, tmp_path, zone):
    if zone == "a file":
        zone = str(shutil.copyfile("/usr/share/zoneinfo/Asia/Kathmandu", tmp_path / "zone"))
    local = lambda: datetime.fromtimestamp(1_800_000_000).astimezone().isoformat()  # noqa: E731
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", zone)
            time.tzset()
            assert one(anywhere, local) == local()
            assert not local().endswith("+00:00")
    finally:
        time.tzset()


def test_a_cars_own_time_zone_does_not_count(fleet):
    fleet.broker()
    fleet.worker("car1", env={"TZ": "Pacific/Kiritimati"})
    local = lambda: datetime.fromtimestamp(1_800_000_000)  # noqa: E731
    with fleet.connect() as cluster:
        assert one(zmr.run, local, cluster=cluster) == local()


def test_log_records_reach_the_callers_handlers(anywhere, caplog, capsys):
    def fn_map(n):
        logging.info("trip %d \x1b[2J", n, extra={"car": "ada"})
        logging.debug("too fine")
        logging.getLogger("quiet").warning("not wanted")
        try:
            raise KeyError(n)
        except KeyError:
            logging.getLogger("trips.parse").exception("failed")

    caplog.set_level(logging.ERROR, "quiet")
    caplog.set_level(logging.INFO)
    anywhere(fn_map, None, [7])
    info, error = caplog.records
    assert (info.levelname, info.getMessage(), info.car) == ("INFO", "trip 7 \\x1b[2J", "ada")
    assert (error.name, error.funcName, error.worker[:3] in ("loc", "car")) == (
        "trips.parse",
        "fn_map",
        True,
    )
    assert "KeyError: 7" in caplog.text
    assert capsys.readouterr().err == ""


def test_a_modules_own_handler_does_not_repeat_a_record(user, script):
    user(
        "import noisy; run(noisy.step)",
        {
            "noisy.py": """
                import logging
                log = logging.getLogger("noisy")
                log.addHandler(logging.StreamHandler())
                log.propagate = False
                def step(n): log.warning("step %d", n)
            """
        },
    )
    assert script.stderr == "step 1\n"


def test_logs_past_the_limit_are_dropped_with_a_notice(steady, caplog, capsys):
    with steady.connect() as fleet:
        zmr.run(lambda _: logging.warning("x" * 10_000), None, range(300), cluster=fleet)
    assert 90 < len(caplog.records) < 110
    assert capsys.readouterr().err.endswith("(a job may log 1,024 KiB; the rest is dropped)\n")


@pytest.mark.slow
def test_a_car_with_an_older_numpy_takes_arrays_and_names_both_versions(fleet, tmp_path):
    """This one installs from the machine's own package index."""
    if sys.version_info >= (3, 13):
        pytest.skip("numpy 1.26 has no wheel for this Python")
    packages = tmp_path / "site-packages"
    install = ["-q", "pip", "install", "-p", sys.executable, "--target", packages, "numpy==1.26.4"]
    subprocess.run([find_uv_bin(), *install], check=True)
    fleet.broker()
    fleet.worker("car1", env={"PYTHONPATH": os.fspath(packages)})
    gains, generator = np.arange(3.0), np.random.default_rng(1)
    with fleet.connect() as cluster:
        assert one(zmr.run, lambda: (np.__version__, gains.sum()), cluster=cluster) == ("1.26.4", 3)
        with pytest.raises(zmr.TaskError, match=f"caller has numpy {np.__version__}.* 1.26.4"):
            one(zmr.run, lambda: generator.random(), cluster=cluster)


@pytest.mark.slow
@pytest.mark.parametrize("too_old", ["numpy==1.26.4", "polars==1.35.1"])
def test_a_library_that_is_too_old_for_tables_counts_as_lacking(fleet, tmp_path, too_old):
    """This one installs from the machine's own package index."""
    if sys.version_info >= (3, 13) and too_old.startswith("numpy"):
        pytest.skip("numpy 1.26 has no wheel for this Python")
    packages = tmp_path / "site-packages"
    install = ["-q", "pip", "install", "-p", sys.executable, "--target", packages, too_old]
    subprocess.run([find_uv_bin(), *install], check=True)
    fleet.broker()
    logs = share(fleet, "car1", {"a.csv": "gear,speed\n" + "1,10\n1,30\n" * 4500})
    fleet.worker("car1", logs, env={"PYTHONPATH": os.fspath(packages)})
    tables = zmr.tables("fleet://trips", {"gear": int, "speed": float})
    with fleet.connect() as cluster:
        assert zmr.run(lambda table: table, zmr.agg.mean, tables, cluster=cluster) == {1: 20}
