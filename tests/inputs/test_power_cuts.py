"""What a power cut or a running logger leaves in a file, in every text reader."""

import gzip
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

import zmr
from tests.conftest import share, shared
from tests.inputs.reading import at_every_size, located, plan, records, saved, sorted_out
from tests.inputs.test_text import ARCHIVES, cutting
from zmr.protocol import limits

NULS = "\0" * 5
CUT = "this line is cut short by NULs, as after a power cut"


def test_nuls_in_a_real_shape_of_log_are_no_lines():
    path = shared("logs") / "nul_tail.log"
    lines = ["(1.0) can0 111#01", "(9.0) can0 111#02"]
    assert at_every_size(zmr.lines(path), path) == (lines, [])
    assert records(zmr.files(path)) == ["".join(f"{line}\n" for line in lines)]


@pytest.mark.parametrize(
    ("text", "lines", "cut_lines"),
    [
        (f"{NULS}1\n2\n", ["1", "2"], []),
        (f"1\r\n{NULS}2\r\n{NULS}", ["1", "2"], []),
        (f"1\n{NULS}\n2\n", ["1", "2"], []),
        ("1\n\0002\n\0", ["1", "2"], []),
        (f"1\n2{NULS}", ["1"], [2]),
        ("1\n2\0", ["1"], [2]),
        (f"1\n2{NULS}3\n4{NULS}5\n", ["1", "3", "5"], [2, 3]),
        (NULS, [], []),
    ],
)
def test_nuls_are_never_data_and_the_line_that_they_cut_is_bad(tmp_path, text, lines, cut_lines):
    path = saved(tmp_path, text)
    bad = [(f"f, line {line}", CUT) for line in cut_lines]
    assert at_every_size(zmr.lines(path), path) == (lines, bad)
    assert at_every_size(zmr.jsonl(path), path) == (list(map(int, lines)), bad)
    assert sorted_out(zmr.csv(path, names=["n"])) == ([{"n": line} for line in lines], bad)
    assert sorted_out(zmr.files(path)) == (["".join(f"{line}\n" for line in lines)], bad)
    assert records(zmr.files(path, None)) == [text.encode()]


@given(st.text("ab\r\n\0").map("xy".__add__), cutting)
def test_any_text_with_nuls_reads_the_same_split_or_whole(tmp_path, text, how):
    reader = zmr.lines(saved(tmp_path, text))
    assert located(reader, *how) == located(reader)


def test_a_lone_nul_within_a_line_is_text(tmp_path):
    path = saved(tmp_path, "one\0two\nthree\0\n")
    assert at_every_size(zmr.lines(path), path) == (["one\0two", "three\0"], [])


def test_a_json_object_that_lacks_only_its_line_end_is_whole(tmp_path):
    path = saved(tmp_path, f'{{"a": 1}}{NULS}{{"a": 2{NULS}')
    assert at_every_size(zmr.jsonl(path), path) == ([{"a": 1}], [("f, line 1", CUT)])


@pytest.mark.slow
@pytest.mark.parametrize("size", [None, 30 * limits.MB])
def test_a_run_of_nuls_may_be_longer_than_any_record(tmp_path, size):
    path = saved(tmp_path, "1\n2\n")
    os.truncate(path, limits.MAX_RECORD + limits.MB)
    with open(path, "a") as log:
        log.write("3\n")
    assert records(zmr.lines(path), size) == ["1", "2", "3"]
    assert records(zmr.csv(path), size) == [{"1": "2"}, {"1": "3"}]
    os.truncate(path, 0)
    os.truncate(path, limits.MB)
    assert records(zmr.csv(path, columns=["a"]), size) == []


@pytest.mark.parametrize(
    ("rest", "rows", "bad"),
    [
        ("3,1", [("3", None, None)], 0),
        ('"3","1"', [("3", None, None)], 0),
        ("3,118,", [("3", "118", "")], 0),
        ("3,1\n", [("3", "1", None)], 0),
        ("3,118,29", [("3", "118", "29")], 0),
        (f'3,"11{NULS}"4",117,2800\n', [("4", "117", "2800")], 1),
        (f"3,11{NULS}17,2800\n", [], 2),
        ("3,118\0,2900\n", [], 2),
        ("3,118\0,2900", [], 2),
        (f"# Lap{NULS}t,spe{NULS}", [], 1),
    ],
)
def test_a_cut_row(tmp_path, rest, rows, bad):
    path = saved(tmp_path, "t,speed,rpm\n1,120,3000\n2,119,2950\n" + rest)
    good, found = at_every_size(zmr.csv(path), path)
    assert ([tuple(row.values()) for row in good[2:]], len(found)) == (rows, bad)


def test_a_last_row_that_lacks_the_delimiter_that_ends_the_others_is_cut(tmp_path):
    path = saved(tmp_path, "t,speed\n1, 120,\n2, 119,\n3, 1")
    assert records(zmr.csv(path, columns={"speed": int}))[-1] == {"speed": None}


@pytest.mark.parametrize("text", ["Log 1\nVenue,Ring\nRate,1" + NULS, "t,sp" + NULS, "t,sp"])
def test_a_log_that_was_cut_before_its_table_is_one_bad_record(tmp_path, text):
    path = saved(tmp_path, text)
    good, bad = at_every_size(zmr.csv(path, columns=["speed"]), path)
    assert (good, len(bad)) == ([], 1)


@pytest.mark.parametrize("sent", [False, True])
@pytest.mark.parametrize("size", [None, 2])
@pytest.mark.parametrize(
    ("reader", "expected"),
    [
        (zmr.lines, ["0", "50"]),
        (zmr.jsonl, [0, 50]),
        (zmr.csv, [{"0": "50"}]),
        (zmr.files, ["0\n50\n"]),
    ],
)
def test_a_line_that_is_still_being_written_waits(tmp_path, reader, expected, size, sent):
    path = saved(tmp_path, "0\n50\n1")

    def log_goes_on():
        with open(path, "a") as log:
            log.write("18\n")

    planned = plan(reader(path), size, sent, once_listed=log_goes_on)
    assert records(reader(path), planned=planned) == expected


@pytest.mark.parametrize("nuls", [0, 3, 5000])
@pytest.mark.parametrize("suffix", ARCHIVES)
def test_an_archive_that_is_cut_anywhere_gives_whole_lines_and_a_bad_record(tmp_path, suffix, nuls):
    lines = [f"{n},{n * n % 97}" for n in range(90)]
    first, second = (
        ARCHIVES[suffix]("".join(f"{line}\n" for line in part).encode())
        for part in (lines[:60], lines[60:])
    )
    for size in range(len(first + second) + 1):
        data = (first + second)[:size] + bytes(nuls)
        good, bad = sorted_out(zmr.lines(saved(tmp_path, data, f"f.{suffix}")))
        assert good == lines[: len(good)]
        assert len(good) >= 60 or size < len(first)
        if bad:
            assert [(where, "cut short" in error) for where, error in bad] == [
                (f"f.{suffix}", True)
            ]
        else:
            assert data.rstrip(b"\0") in (first.rstrip(b"\0"), (first + second).rstrip(b"\0"))


@pytest.mark.slow
def test_a_cut_archive_is_listed_and_the_fleet_s_job_goes_on(fleet):
    whole = gzip.compress(b"t,speed\n" + b"".join(b"%d,50\n" % n for n in range(5000)))
    fleet.broker()
    fleet.worker("car1", share(fleet, "car1", {"a.csv.gz": whole, "new.csv.gz": whole[:14]}))
    fleet.worker("car2", share(fleet, "car2", {"a.csv.gz": whole[: len(whole) // 2]}))
    fleet.joined("car1", "car2")
    rows = zmr.csv("fleet://trips", columns={"t": int, "speed": int})
    fn_map = lambda name, row: [(name, (row["t"], row["speed"]))]  # noqa: E731
    with fleet.connect() as cluster:
        with pytest.raises(zmr.InputError, match=r"cut short.*skip_bad_records=True"):
            zmr.run(fn_map, None, rows, cluster=cluster)
        result = zmr.run(fn_map, None, rows, cluster=cluster, skip_bad_records=True)
    assert [skipped.where for skipped in result.skipped] == ["car1/new.csv.gz", "car2/a.csv.gz"]
    clean, saved_part = [(n, 50) for n in range(5000)], result["car2/a.csv.gz"]
    assert (result["car1/a.csv.gz"], saved_part) == (clean, clean[: len(saved_part)])
    assert len(saved_part) > 2000


def test_no_part_of_a_cut_archive_is_a_whole_file(tmp_path):
    path = saved(tmp_path, gzip.compress(b"a\n" * 99)[:-9], "f.gz")
    for encoding in ("utf-8", None):
        good, bad = sorted_out(zmr.files(path, encoding))
        assert (good, len(bad)) == ([], 1)


def test_an_archive_that_is_still_being_written_is_read_as_far_as_it_goes(tmp_path):
    data = gzip.compress(b"a\nb\nc", compresslevel=0)
    path = saved(tmp_path, data[:-8], "f.gz")
    planned = plan(zmr.lines(path), once_listed=lambda: path.open("ab", 0).write(data[-8:]))
    assert records(zmr.lines(path), planned=planned) == ["a", "b"]
