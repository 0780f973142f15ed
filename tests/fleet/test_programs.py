"""What the client ships to a fleet, and what comes back."""

import glob
import os
import re
import signal

import pytest

import zmr
from tests.conftest import alive
from tests.jobs import total, until, words


def scratch(fleet, car):
    return glob.glob(f"{fleet.folder}/{car}/home/scratch/*/*")


def test_the_users_modules_are_shipped_as_they_are_now(steady):
    client = steady.folder / "client"
    (client / "units").mkdir(parents=True)
    (client / "units" / "__init__.py").write_text("from .speed import convert")
    (client / "units" / "factor.txt").write_text("3")
    (client / "units" / "speed.py").write_text(
        "import pathlib\n"
        "def convert(n):\n"
        "    import offset\n"
        "    return n * int(pathlib.Path(__file__).with_name('factor.txt').read_text()) + offset.BY"
    )
    (client / "rows.py").write_text("import typing\nclass Row(typing.NamedTuple): n: int")
    job = """
        import rows, units, zmr
        import offset
        offset.BY *= 10
        def fn_map(row):
            yield row, units.convert(row.n)
        print(dict(zmr.run(fn_map, None, [rows.Row(2)])))
    """
    for by in (1, 20):  # of two lengths, or Python may take the first's bytecode for the second
        (client / "offset.py").write_text(f"BY = {by}")
        assert steady.run(job) == f"{{Row(n=2): [{6 + 10 * by}]}}\n"


def test_files_are_put_in_the_working_folder_and_removed_with_it(steady, tmp_path):
    (tmp_path / "maps").mkdir()
    (tmp_path / "maps" / "roads").write_bytes(roads := os.urandom(2_000_000))
    (tmp_path / "table.txt").write_text("table")

    def fn_map(name):
        with open(name, "rb") as file:
            yield name, file.read()

    with steady.connect() as fleet:
        files = [tmp_path / "table.txt", tmp_path / "maps"]
        result = zmr.run(fn_map, None, ["table.txt", "maps/roads"], files=files, cluster=fleet)
    assert result == {"maps/roads": [roads], "table.txt": [b"table"]}
    until(lambda: not scratch(steady, "car1") + scratch(steady, "car2"))


def test_a_captured_table_is_sent_once_to_each_worker(steady):
    table = os.urandom(20_000_000)
    with steady.connect() as fleet:
        result = zmr.run(lambda n: [(0, table[n])], total, range(200), split_size=1, cluster=fleet)
    assert result == {0: sum(table[:200])}
    assert len(table) < result.stats.bytes_moved < 2.1 * len(table)


def test_prints_reach_the_caller_as_text_up_to_the_limit(steady, capsys):
    def fn_map(n):
        print("gear \x1b[2J", n)
        os.write(2, b"no line end")

    with steady.connect() as fleet:
        zmr.run(fn_map, None, [7], cluster=fleet)
        out, err = capsys.readouterr()
        assert re.fullmatch(r"\[car\d\] gear \\x1b\[2J 7\n", out)
        assert re.fullmatch(r"\[car\d\] no line end\n", err)
        zmr.run(lambda n: print("x" * 1000), None, range(2000), cluster=fleet)
    out = capsys.readouterr().out
    assert 200_000 < len(out) < 300_000
    assert out.endswith("(a job may print 256 KiB; the rest is dropped)\n")


def test_the_clients_files_are_streamed_and_errors_name_their_lines(steady, tmp_path):
    (path := tmp_path / "trip.log").write_bytes(b"1\r\n" * 5000 + b"bad\r\n" + b"1\r\n" * 5000)
    with steady.connect() as fleet:
        options = {"cluster": fleet, "split_size": 1000}
        assert zmr.run(words, total, zmr.lines(path), **options) == {"1": 10_000, "bad": 1}
        with pytest.raises(zmr.TaskError, match=r"trip\.log, line 5001\n"):
            zmr.run(lambda line: [(int(line), 1)], total, zmr.lines(path), **options)


def test_a_plain_path_always_means_the_clients(steady):
    for name in ("client", "car1", "car2"):
        (steady.folder / name).mkdir(exist_ok=True)
        (steady.folder / name / "trip.log").write_text(name)
    job = "import zmr; print(*zmr.run(lambda line: [(line, 1)], None, zmr.lines('trip.log')))"
    assert steady.run(job) == "client\n"


def test_a_crashed_workers_files_go_at_its_next_start(fleet):
    fleet.up(1)
    with fleet.connect() as cluster:
        job = zmr.submit(lambda _: signal.pause(), None, [bytes(100_000)], cluster=cluster)
        until(lambda: scratch(fleet, "car1"))
        family = fleet.family("car1")
        fleet.processes["car1"].kill()
        until(lambda: not alive(family))
        job.cancel()
    assert scratch(fleet, "car1")
    fleet.worker("car1")
    until(lambda: not scratch(fleet, "car1"))
