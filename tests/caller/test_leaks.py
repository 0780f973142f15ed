"""Only what a job names leaves the caller."""

import importlib
import itertools
import os
import re
import sys
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zmr
from tests.caller.conftest import runner, write
from tests.conftest import share
from tools.testbed.fleet import Fleet
from zmr.store.zstd import zstd

PRIVATE_KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXktdjEAAAAABG5vbmU\n"
ASK = """
def ask(fn_map, **options):
    "A standing question stays on the car's disk and the keeper's."
    lines = zmr.lines("fleet://trips")
    return zmr.submit(fn_map, None, lines, detach=True, every=3600, **options).result()
"""


@pytest.fixture(scope="module")
def one_car(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("leaks")) as fleet:
        yield fleet.up(1, share(fleet, "car1", {"a.log": "7"}))


@pytest.fixture
def analyst(script, one_car):
    run = runner(script, one_car)
    yield lambda code, *files, **options: run(
        ASK + re.sub(r"(?m)^ {8}", "", code), *files, **options
    )
    with one_car.connect() as cluster:
        for job in filter(lambda each: each.is_kept, cluster.status().jobs):
            zmr.attach(job.id, cluster).cancel()


def on_disk(fleet, machine):
    """All that is in its home, and whatever of that can be decompressed."""
    found = []
    for folder, _, names in os.walk(fleet.folder / machine / "home"):
        for name in names:  # One may go meanwhile, or be a link in place of a withheld file.
            with suppress(OSError), open(os.path.join(folder, name), "rb") as file:
                found.append(file.read())
    whole = b"".join(found)
    for frame in re.finditer(rb"\x28\xb5\x2f\xfd", whole):
        with suppress(zstd.ZstdError):
            found.append(zstd.ZstdDecompressor().decompress(whole[frame.start() :]))
    return b"".join(found)


def assert_only_sent(fleet, *, sent, kept):
    for machine in ("car1", "broker"):
        stored = on_disk(fleet, machine)
        assert [text for text in [sent, *kept] if text.encode() in stored] == [sent]
        assert len(stored) < 10_000_000


def test_only_the_variable_that_is_read_leaves(analyst, one_car):
    config = """
        LIMIT, DB_PASSWORD = "the limit", "in the source"
        UNUSED = [f"{n:0100}" for n in range(200_000)]
        class Site:
            NAME, API_KEY = "depot", "of a class"
    """
    code = """
        import config
        config.LATER = "set by " + "the script"
        assert ask(lambda _: [(config.LIMIT, config.Site.NAME)]) == {"the limit": ["depot"]}
    """
    analyst(code, {"config.py": config})
    assert_only_sent(one_car, sent="the limit", kept=["in the source", "of a class", "the script"])


def test_a_module_may_read_a_password_from_the_environment(analyst, one_car):
    config = 'import os\nLIMIT, DB_PASSWORD = "the limit", os.environ["DB_PASSWORD"]'
    code = """
        import config
        assert ask(lambda _: [(config.LIMIT, 1)]) == {"the limit": [1]}
    """
    analyst(code, {"config.py": config}, env={"DB_PASSWORD": "open sesame"})
    assert_only_sent(one_car, sent="the limit", kept=["sesame"])


@pytest.mark.parametrize("imported", ["by the script", "only by the map"])
def test_only_the_files_of_a_package_that_are_named_leave(analyst, one_car, imported):
    files = {
        "fleetlib/__init__.py": "from .creds import PASSWORD",
        "fleetlib/rules.py": """
            from pathlib import Path
            SALT = "of the rules"
            def limit(): return Path(__file__).with_name("limit.txt").read_text()
        """,
        "fleetlib/limit.txt": "the limit",
        "fleetlib/creds.py": "PASSWORD = 'of creds'",
        "fleetlib/service-account.json": "of the account",
        "fleetlib/prod.env": "of production",
        "fleetlib/id_rsa": PRIVATE_KEY,
    }
    code = f"""
        {"import fleetlib.rules" * (imported == "by the script")}
        def fn_map(_):
            from fleetlib import rules
            yield rules.limit(), 1
        assert ask(fn_map) == {{"the limit": [1]}}
    """
    analyst(code, files)
    kept = ["of the rules", "of creds", "of the account", "of production", "OPENSSH"]
    assert_only_sent(one_car, sent="the limit", kept=kept)


@pytest.mark.parametrize("reading", ["environ.get('LIMIT')", "settings.ENV['LIMIT']"])
def test_only_the_environment_variable_that_is_named_leaves(analyst, one_car, reading):
    code = f"""
        import settings
        from os import environ
        assert ask(lambda _: [({reading}, 1)]) == {{"the limit": [1]}}
    """
    environment = {"LIMIT": "the limit", "API_TOKEN": "of the API", "PLAIN": "no secret"}
    analyst(code, {"settings.py": "import os\nENV = {**os.environ}"}, env=environment)
    assert_only_sent(one_car, sent="the limit", kept=["of the API", "no secret", "zmr1-"])


def test_a_program_that_holds_a_secret_by_the_way_is_refused(analyst, one_car):
    code = f"""
        import argparse, os
        args = argparse.Namespace(limit=5, password=os.environ["PGPASSWORD"])
        with pytest.raises(ValueError, match=r'args holds the value of .PGPASSWORD.*send=."[$]PG'):
            ask(lambda _: [(args.limit, 1)])
        args.password = os.environ["DATABASE_URL"]
        with pytest.raises(ValueError, match="args holds the value of .DATABASE_URL"):
            ask(lambda _: [(args.limit, 1)])
        keys = {{"private key": {PRIVATE_KEY!r}, "zmr token": "zmr1-worker-a"}}
        for what, args.password in keys.items():
            with pytest.raises(ValueError, match=f"args holds a {{what}}"):
                ask(lambda _: [(args.limit, 1)])
        args.password = os.environ["API_KEY"]
        assert ask(lambda _: [(args.password, 1)], send="$API_KEY") == {{"meant to go": [1]}}
    """
    environment = {"PGPASSWORD": "open sesame", "API_KEY": "meant to go"}
    analyst(code, env=environment | {"DATABASE_URL": "postgres://kim:of-the-url@db/trips"})
    assert_only_sent(one_car, sent="meant to go", kept=["sesame", "of-the-url", "OPENSSH"])


def test_what_stayed_behind_raises_and_says_what_to_send(user):
    files = {
        "config.py": "LIMIT = 1\nclass Site:\n    NAME = 'depot'",
        "unrelated.py": "SIZE = 2",
    }
    user(
        """
        import importlib, re, config, unrelated
        config.LIMIT, unrelated.SIZE, SCALE = 50, 60, 70
        def swallowing(expression):
            try:
                yield 0, eval(expression, globals(), {"c": config, "s": config.Site})
            except:
                yield 0, "default"
        for expression, name in [
            ("c.LIMIT + 1", "config.LIMIT"),
            ("s.NAME.upper()", "config.Site.NAME"),
            ("c.LIMIT is None", "config.LIMIT"),
            ("s.NAME is None", "config.Site.NAME"),
            ("SCALE + 1", "SCALE"),
            ("__import__('unrelated').SIZE", "unrelated.SIZE"),
        ]:
            with pytest.raises(zmr.TaskError, match=re.escape(f'pass send=["{name}"]')):
                run(swallowing, [expression], skip_bad_records=True)
            same(swallowing, [expression], send=[name])
        same(swallowing, ["c.LIMIT"], send="config")
        with pytest.raises(ValueError, match="send= has 'config.LIMT'"):
            run(swallowing, send=["config.LIMT"])
        """,
        files,
    )


def test_a_task_never_sees_a_shorter_folder_or_environment(fleet_user):
    package = """
        import os, pathlib, polars
        HERE = pathlib.Path(__file__).parent
        def names(_): yield 0, sorted(each.name for each in (HERE / "tables").iterdir())
        def exists(name): yield name, (HERE / "tables" / name).exists()
        def rows(name): yield name, polars.read_csv(f"{HERE}/tables/{name}").height
        def copied(name): yield name, dict(os.environ).get(name, "default").upper()
        def texts(_): yield 0, sorted(each.read_text() for each in HERE.glob("*/*.csv"))
        def variable(name): yield name, os.environ.get(name, "default").upper()
        def ours(_): yield 0, [v.upper() for k, v in os.environ.items() if k.startswith("APP_")]
    """
    code = """
        import mypackage
        same(mypackage.names)
        same(mypackage.exists, ["c.csv"])
        for fn_map in (mypackage.exists, mypackage.rows):
            with pytest.raises(zmr.TaskError, match='send=."mypackage/tables/a.csv'):
                run(fn_map, ["a.csv"])
        with pytest.raises(zmr.TaskError, match='send=."mypackage/tables/van'):
            run(mypackage.exists, ["van/limits.csv"])
        with pytest.raises(zmr.TaskError, match='send=."mypackage/tables'):
            run(mypackage.texts)
        same(mypackage.texts, send=["mypackage/tables"])
        for fn_map in (mypackage.variable, mypackage.copied, mypackage.ours):
            with pytest.raises(zmr.TaskError, match='send=."[$]APP_REGION"'):
                run(fn_map, ["APP_REGION"])
            same(fn_map, ["APP_REGION", "NOT_SET"], send=["$APP_REGION"])
    """
    files = {"mypackage/__init__.py": package}
    files |= {"mypackage/tables/a.csv": "a", "mypackage/tables/b.csv": "b"}
    files |= {"mypackage/tables/van/limits.csv": "80"}
    fleet_user(code, files, env={"APP_REGION": "north"})


def test_a_word_that_only_looks_like_a_name_sends_nothing(analyst, one_car):
    files = {
        "db.py": "key, password = 'of db.key', 'of db.password'\ndef unit(): return 'the limit'",
        "site_/__init__.py": "class Site:\n    key = 1",
        "site_/credentials": "of the file",
        "late.py": "DB = {}\nDB['password'] = 'of the late module'\nLIMIT = 1",
    }
    code = """
        import sqlite3, urllib.parse, db, site_
        token, api_key = "of the " + "token", "of the " + "API"
        def fn_map(line):
            import late
            row = {"token": late.LIMIT, "credentials": getattr(line, "password", 0)}
            sqlite3.connect(":memory:").execute("SELECT 1 AS token")
            if urllib.parse.urlsplit(line).password:
                raise ValueError("the log holds an api_key", row["credentials"])
            yield db.unit(), row["token"] + site_.Site.key
        assert ask(fn_map) == {"the limit": [2]}
    """
    analyst(code, files)
    kept = ["of db.", "of the file", "of the late", "of the token", "of the API"]
    assert_only_sent(one_car, sent="the limit", kept=kept)


def test_a_password_among_other_settings_stays_behind(analyst, one_car):
    config = """
        import dataclasses, os
        class Config:
            LIMIT, DB_PASSWORD = "the limit", "of the class"
            @classmethod
            def url(cls): return f"postgres://kim:{cls.DB_PASSWORD}@db"
        @dataclasses.dataclass
        class Settings:
            scale: int = 2
            password: str = "of the dataclass"
        DB = {"port": 5, "secret": "of the dict"}
    """
    code = """
        from config import *
        assert ask(lambda _: [(Config.LIMIT, Settings().scale * DB["port"])]) == {"the limit": [10]}
        with pytest.raises(zmr.TaskError, match='send=."DB"'):
            run(lambda key: [(0, len(DB[key]))], ["secret"])
    """
    analyst(code, {"config.py": config})
    assert_only_sent(one_car, sent="the limit", kept=["of the class", "of the data", "of the dict"])


def test_an_ordinary_word_is_no_secret(fleet_user):
    code = """
        SERVERS = {"postgresql"}
        same(lambda line: [("password" in line, "timestamp" in SERVERS)], ["a"])
    """
    words = {"SORT_KEY": "timestamp", "PGPASSWORD": "postgres", "URL": "db://kim:password@db"}
    fleet_user(code, env=words)


def test_a_module_that_runs_as_a_script_has_its_packages_files(steady):
    job = """
        import pathlib, zmr
        HERE = pathlib.Path(__file__).parent
        print(dict(zmr.run(lambda n: [(n, (HERE / "data.txt").read_text())], None, [1])))
    """
    write(steady.folder / "main", {"pkg/__init__.py": "", "pkg/job.py": job, "pkg/data.txt": "a"})
    env = {"ZMR_TOKEN": steady.token("client")}
    assert steady.call("main", sys.executable, "-m", "pkg.job", env=env).stdout == "{1: ['a']}\n"


def test_the_first_log_line_lists_what_was_sent(fleet_user, script):
    code = """
        import logging, os, tables
        logging.basicConfig(level=logging.DEBUG, format="%(message)s")
        SCALE = 2
        run(lambda n: logging.info("%s %s", tables.FILE.read_text() * SCALE, os.getenv("REGION")))
    """
    tables = "import pathlib\nFILE, OTHER = pathlib.Path(__file__).with_name('a.txt'), 1"
    fleet_user(code, {"tables.py": tables, "a.txt": "a"}, env={"REGION": "north"})
    assert script.stderr.splitlines() == [
        "the job sends its functions and: SCALE, logging, os, tables, tables.FILE, $REGION, a.txt",
        "aa north",
    ]


# Each kind of place: the file that has it, how that is written, and how a job reads it. `{n}` is
# its number, and `{text}` its secret.
PLACES = {
    "variable": ("conf.py", "V{n} = {text!r}", "conf.V{n}"),
    "in a container": ("conf.py", "D{n} = {{'a': [{text!r}]}}", "conf.D{n}['a'][0]"),
    "class attribute": ("conf.py", "    A{n} = {text!r}", "conf.Site.A{n}"),
    "of an instance's class": ("conf.py", "    B{n} = {text!r}", "conf.Site().B{n}"),
    "function": ("conf.py", "def f{n}(): return {text!r}", "conf.f{n}()"),
    "cached": ("conf.py", "@functools.cache\ndef c{n}(): return {text!r}", "conf.c{n}()"),
    "default": ("conf.py", "def d{n}(text={text!r}): return text", "conf.d{n}()"),
    "under an if": ("conf.py", "if os.sep:\n    I{n} = {text!r}", "conf.I{n}"),
    "sibling": ("creds.py", "S{n} = {text!r}", "conf.creds.S{n}"),
    "re-exported": ("creds.py", "R{n} = {text!r}", "conf.R{n}"),
    "by a string": ("conf.py", "G{n} = {text!r}", "getattr(conf, 'G{n}')"),
    "file": ("f{n}.json", "{text}", "(conf.HERE / 'f{n}.json').read_text()"),
    "in a folder": ("data/f{n}", "{text}", "(conf.HERE / 'data/f{n}').read_text()"),
    "environment": ("$", "", "os.environ['SECRET_{n}']"),
    "copied environment": ("$", "", "conf.ENV['SECRET_{n}']"),
    "read at import": ("$", "SECRET_{n} = os.environ['SECRET_{n}']", "conf.SECRET_{n}"),
}
CONF = """
import functools, os, pathlib
from . import creds
HERE, ENV = pathlib.Path(__file__).parent, dict(os.environ)
"""
PLANTED = st.tuples(st.sampled_from(sorted(PLACES)), st.sampled_from(["unused", "named", "hidden"]))
packages = itertools.count()


def plant(folder, package, planted, patch):
    """Gives each secret, with how the job reads it."""
    files = {"__init__.py": "", "creds.py": "", "conf.py": CONF}
    attributes = "class Site:\n    pass\n"
    secrets = {}
    for n, (kind, _) in enumerate(planted):
        text = f"secret-{n}-of-{package}-"
        file, line, reading = (each.format(n=n, text=text) for each in PLACES[kind])
        secrets[text] = reading
        if file == "$":
            patch.setenv(f"SECRET_{n}", text)
            file = "conf.py"
        if line.startswith(" "):
            attributes += f"{line}\n"
        else:
            files[file] = files.get(file, "") + line + "\n" * file.endswith(".py")
        if kind == "re-exported":
            files["conf.py"] += f"from .creds import R{n}\n"
    files["conf.py"] += attributes
    write(folder / package, files)
    return secrets


@settings(max_examples=int(os.environ.get("EXAMPLES", 25)))
@given(st.lists(PLANTED, min_size=1, max_size=8), st.booleans(), st.booleans())
def test_generated_packages_keep_the_secrets_that_the_job_does_not_name(
    one_car, tmp_path, monkeypatch, planted, is_imported, has_run
):
    """The job reads a "hidden" secret by a name that it works out, so it may raise instead."""
    package = f"planted{next(packages)}"
    with monkeypatch.context() as patch, one_car.connect() as cluster:
        secrets = plant(tmp_path, package, planted, patch)
        patch.syspath_prepend(tmp_path)
        uses = dict(zip(secrets, (use for _, use in planted), strict=True))
        readings = [
            f"eval({reading[::-1]!r}[::-1])" if uses[text] == "hidden" else reading
            for text, reading in secrets.items()
            if uses[text] != "unused"
        ]
        source = f"def fn_map(_):\n import os\n from {package} import conf\n yield 0, ["
        exec(source + ", ".join(f"{each}[::-1]" for each in readings) + "]", script := {})
        if is_imported:
            conf = importlib.import_module(f"{package}.conf")
            for reading in secrets.values() if has_run else ():
                eval(reading, {"conf": conf, "os": os})
        lines = zmr.lines("fleet://trips")
        job = zmr.submit(script["fn_map"], None, lines, detach=True, every=3600, cluster=cluster)
        try:
            assert job.result() == {0: [dict(script["fn_map"](""))[0]]}
        except zmr.TaskError as error:
            assert "hidden" in uses.values()
            assert "send=" in error.error
        finally:
            stored = [on_disk(one_car, machine) for machine in ("car1", "broker")]
            job.cancel()
            for name in [name for name in sys.modules if name.partition(".")[0] == package]:
                del sys.modules[name]
    for text, each in itertools.product(secrets, stored):
        assert (text.encode() in each) == (uses[text] == "named"), secrets[text]
