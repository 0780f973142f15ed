"""CSV files in the shapes that loggers write."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zmr
from tests.conftest import share, shared
from tests.inputs.generated import logs
from tests.inputs.reading import at_every_size, records, saved, sorted_out
from tests.inputs.test_text import cutting

CARS = {"car": str, "speed": int}
TORQUE = {"Device Time": str, "RPM": int, "Speed": int}
TORQUE_ROWS = [("08:00:01", 800, 0), ("09:00:01", 900, 5)]
LAPS = {"Time": float, "Lap": int, "Speed": int}

# For each file: its columns, its clean rows, and the lines of its bad records.
SHARED = {
    "nul_tail": (CARS, [("van", 50), ("van", 60)], []),
    "nul_lead": (CARS, [("van", 50)], []),
    "nul_then_restart": (CARS, [("van", 50), ("van", 60)], []),
    "nul_in_last_cell": (CARS, [("van", 50)], [3]),
    "cut_last_row": (
        {"time": int, "speed": int, "rpm": int},
        [(1, 120, 3000), (2, 119, 2950), (3, None, None)],
        [],
    ),
    "header_again": (TORQUE, TORQUE_ROWS, []),
    "header_reordered": (TORQUE, TORQUE_ROWS, []),
    "units_row": ({"Time": float, "Speed": int}, [(0.0, 10), (0.1, 11)], []),
    "comments_between": (LAPS, [(0.0, 0, 10), (0.1, 1, 11)], []),
    "comments_above": (LAPS, [(0.0, 0, 10), (0.1, 0, 11)], []),
    "preamble_pairs": (
        {"Time": float, "Speed": int, "RPM": int},
        [(0.0, 10, 3000), (0.1, 11, 3100)],
        [],
    ),
    "same_name_twice": (
        {"time": float, "speed": float, "rpm": int, "speed.1": int},
        [(0.0, 10.1, 3000, 10), (0.1, 11.2, 3100, 11)],
        [],
    ),
}


def as_text(row):
    return {name: None if cell is None else str(cell) for name, cell in row.items()}


@pytest.mark.parametrize("name", SHARED)
def test_a_log_gives_its_clean_rows_with_any_of_its_columns_or_none(name):
    path = shared("logs") / f"{name}.csv"
    columns, rows, bad_lines = SHARED[name]
    typed = [dict(zip(columns, row, strict=True)) for row in rows]
    ways = [(columns, typed), (list(columns), list(map(as_text, typed)))]
    ways += [(None, list(map(as_text, typed)))]
    ways += [({c: columns[c]}, [{c: row[c]} for row in typed]) for c in columns]
    for wanted, expected in ways:
        good, bad = at_every_size(zmr.csv(path, columns=wanted), path)
        assert repr(good) == repr(expected) or (wanted is None and good == expected)
        assert [where for where, _ in bad] == [f"{name}.csv, line {n}" for n in bad_lines]


@pytest.mark.parametrize(
    ("name", "names", "column", "values"),
    [
        ("preamble_one_cell", ["time", "RPM", "Speed"], "RPM", [800, 810]),
        ("header_one_short", ["date", "lat", "lon", "alt"], "alt", [10, 20, 30, 40, 50, 60]),
    ],
)
def test_a_log_whose_columns_lack_names_asks_for_them(run, name, names, column, values):
    path = shared("logs") / f"{name}.csv"
    for options in ({}, {"columns": [column]}, {"columns": {column: int}}, {"skip_rows": 7}):
        if "skip_rows" in options and name != "preamble_one_cell":
            continue
        with pytest.raises(zmr.InputError, match="names="):
            run(lambda row: None, None, zmr.csv(path, **options), skip_bad_records=True)
    reader = zmr.csv(path, names=names, columns={column: int})
    assert at_every_size(reader, path) == ([{column: value} for value in values], [])
    assert [list(row) for row in zmr.csv(path, names=names)] == [names] * len(values)


# Each has the speeds 10 and 11. The values are invented.
SHAPES = {
    "units and sources": (
        "Made with Lap App v9 ( beta ).\nFormat,3\nTitle,Ring\nCreated,01/02/2025,10:00\nNote,\n\n"
        "stamp,lap,trap,speed,lean,speed\nunix time,,,m/s,deg,m/s\n,,,100: gps,calc,calc\n"
        "1738400000.0,,,10,0.5,9\n1738400000.1,1,Start,11,0.6,12\n"
    ),
    "a preamble that is wider than the table": (
        '"Format","Logger",,,"Workbook",""\n"Log Time","10:00:00",,,"Start","0.0","s"\n'
        '"Beacons","0.25 0.5"\n\n\n"Time","speed","Lap"\n"s","km/h",""\n\n\n'
        '"0.0","10","0"\n"0.1","11","0"\n'
    ),
    "a header twice, and numbered columns": (
        '"Format","Logger"\n"Time","10:00 AM"\n"Beacons","52.5","103.0","150.0"\n\n'
        '"Time","speed","RPM"\n"Time","speed","RPM"\n"sec","km/h","rpm"\n"","1","2"\n\n'
        "0.0,10,3000\n0.1,11,3100\n"
    ),
    "a heading of four rows, in another encoding": (
        "Monday,3,March,2025,10:00:00\n1K0 000,,Engine\n\n,Group A:,'003,,Group B:\n"
        ",,speed,Air Flow,,speed\n,TIME,(G28),(G70),TIME,(G22)\n"
        "MARKER,STAMP, /min,\xb0,STAMP,km/h\n"
        ",0.01,10,2.5,0.3,0\n,0.61,11,2.6,0.9,0\n"
    ),
    "words first, and a column that is added": (
        "GPS Time, Device Time, speed\n-,01-Feb-2025 08:00:01.100,10\n"
        "GPS Time, Device Time, 0-100 (s), speed\n"
        "Sat Feb 01 09:00:01 GMT 2025,01-Feb-2025 09:00:01.100,-,11\n"
    ),
    "a whole new preamble": "Log 1\nRate,5\nt,speed\n0,10\nLog 2\nRate,5\nX,a,b\nspeed,t\n11,1\n",
    "a new preamble in a table of words first": (
        "Log 1\nRate,5\n\ncar,speed\nvan,10\nLog 2\nRate,5\n\ncar,speed\nvan,11\n"
    ),
    "a preamble that names the column": "Channel,speed\nRate,5\n\nt,speed,rpm\n0,10,1\n1,11,1\n",
    "a comment that names the columns": "# Channels: t, speed\nspeed,t\n10,0\n# speed, t\n11,1\n",
    "a header that is a comment": "# Made by a script\n# speed,t\n10,0\n11,1\n",
    "a quote that is never closed": 'Note,"wet\nt,speed\n0,10\n# he said, "go\n1,11\n',
    "a row that is commented out": "t,speed\n0,10\n#0.5,99\n1,11\n",
    "units that zmr doesn't know": "t,speed\nticks,furlongs\n0,10\n1,11\n",
    "a unit that is a number": "t,speed,lambda\ns,km/h,1\n0,10,0.9\n1,11,1.1\n",
    "a preamble that only a later session has": "t,speed\n0,10\nLaps,20\n\nt,speed\n1,11\n",
    "a title that only a later session has": "car,speed\nvan,10\nAgain\ncar,speed\nbus,11\n",
    "a date above": "2025-02-01,1\nt,speed,x\n0,10,1\n2025-02-02,2\nt,speed,x\n1,11,1\n",
    "units in words": "t,speed,mode\nSeconds,Miles an hour,text\n0,10,eco\n1,11,eco\n",
    "two rows of unknown units": "Station,4,a,b\nt,speed\nTS,furlongs\nSmp,Avg\n0,10\n1,11\n",
    "short rows, and the header again": "t,speed,note\n0,10\nt,speed,note\n1,11,x\n",
    "the end of a file in DOS": "t,speed\r\n0,10\r\n1,11\r\n\x1a",
    "a unit over text": "driver,speed\nname,km/h\nann,10\nbob,11\n",
    "one column": "speed\nkm/h\n10\nspeed\nkm/h\n11\n",
    "one column under a title": "Trip 12\nspeed\nkm/h\n10\n11\n",
    "a file that ends in its next header": "t,speed,rpm\n0,10,1\n1,11,1\nt,speed,r",
    "semicolons below a title with commas": "Trip, May, van\nt;speed\n0,5;10,0\n1,5;11,0\n",
}


@pytest.mark.parametrize("shape", SHAPES)
def test_to_name_a_column_is_enough(tmp_path, shape):
    path = saved(tmp_path, SHAPES[shape].encode("cp1252"))
    reader = zmr.csv(path, columns={"speed": float})
    assert at_every_size(reader, path) == ([{"speed": 10}, {"speed": 11}], [])
    try:
        rows = list(zmr.csv(path))
    except zmr.InputError as error:
        assert "columns=" in str(error)
    else:
        speeds = [row.get("speed") or row["# speed"] for row in rows]
        assert [speed.removesuffix(",0") for speed in speeds] == ["10", "11"]


@pytest.mark.parametrize("quote", ["", '"'])
@pytest.mark.parametrize(
    ("header", "row"),
    [("t,rpm,speed", "2,900,11"), ("speed,t,rpm", "11,2,900"), ("gear,t,speed,rpm", "3,2,11,900")],
)
def test_a_header_that_follows_a_cut_row_in_the_same_line(tmp_path, quote, header, row):
    def spelled(line):
        return ",".join(quote + cell + quote for cell in line.split(","))

    lines = [
        spelled("t,speed,rpm"),
        spelled("0,10,800"),
        f"1,{quote}1{spelled(header)}",
        spelled(row),
    ]
    path = saved(tmp_path, "\n".join(lines) + "\n")
    assert at_every_size(zmr.csv(path, columns={"speed": int}), path) == (
        [{"speed": 10}, {"speed": 11}],
        [("f, line 3", "this row is cut short by a new header")],
    )


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("t,speed,rpm\n0,10,1\nt;rpm;speed\n1,5;2;11\n", {}),
        ("t;v\n1;2\nt,v\n5,6\n", {"columns": ["v"]}),
        ("t;v\n1;2\nt,v\n5,6\n", {}),
        ("t,v,r\n0,10,1\nt,r,v\n1,2,11\n", {"names": ["time", "speed", "rpm"]}),
    ],
)
def test_a_header_that_cannot_be_followed_is_an_error_and_no_bad_record(tmp_path, text, options):
    for size in (None, 1):
        with pytest.raises(zmr.InputError, match=r"line 3: .*header"):
            records(zmr.csv(saved(tmp_path, text), **options), size)


@pytest.mark.parametrize("summary", ["Lap,Best\n1,70.2", "Lap,Best,Top\n1,70.2,99", "\nSamples,2"])
def test_the_rows_of_a_summary_are_bad_records(tmp_path, summary):
    path = saved(tmp_path, f"t,speed,rpm\n0,10,1\n1,11,1\n\n{summary}\n")
    good, [(where, _)] = at_every_size(zmr.csv(path, columns={"speed": int}), path)
    assert (good, where) == ([{"speed": 10}, {"speed": 11}], "f, line 6")


def test_a_note_among_the_rows_is_a_bad_record_and_no_row_of_nones(tmp_path):
    path = saved(tmp_path, "t,speed\n0,10\nengine off\n1,11\n")
    for columns in (None, ["speed"]):
        good, bad = at_every_size(zmr.csv(path, columns=columns), path)
        assert ([row["speed"] for row in good], len(bad)) == (["10", "11"], 1)


@pytest.mark.slow
def test_a_header_that_changes_far_into_a_large_file(tmp_path):
    rows = [f"{n},{n % 7},é\n" for n in range(60_000)]
    swapped = [f"{n % 7},é,{n}\n" for n in range(60_000)]
    path = saved(tmp_path, "".join(["t,gear,x\n", *rows, "gear,x,t\n-,,s\n", *swapped]))
    reader = zmr.csv(path, columns={"t": int})
    for size in (None, 300_000):
        assert records(reader, size) == [{"t": n} for n in range(60_000)] * 2


def check(tmp_path, log, sizes):
    path = saved(tmp_path, log.text)
    for how in sizes:
        good, bad = sorted_out(zmr.csv(path, columns=log.columns), *how)
        assert (good, len(bad)) == (log.typed, log.cut_rows)


@pytest.mark.slow
@settings(max_examples=150)
@given(logs(), cutting, st.integers(1, 500))
def test_a_generated_log_gives_its_clean_rows(tmp_path, log, how, size):
    check(tmp_path, log, [(), how, (size,)])


@pytest.mark.slow
@pytest.mark.timeout(600)
@settings(max_examples=25)
@given(logs(most_events=2, longest_repeated=15))
def test_a_generated_log_gives_its_clean_rows_at_every_split_size(tmp_path, log):
    """A long preamble that comes again would make thousands of sizes. The test above has those."""
    check(tmp_path, log, [(size,) for size in range(1, log.size_of_table + 1)])


@pytest.mark.slow
@settings(max_examples=150)
@given(logs(), cutting)
def test_without_columns_a_generated_log_is_clean_or_asks_for_them(tmp_path, log, how):
    try:
        good, bad = sorted_out(zmr.csv(saved(tmp_path, log.text)), *how)
    except zmr.InputError as error:
        assert "columns=" in str(error)
    else:
        seems_cut_before_its_table = not good and "columns=" in bad[0][1]
        assert seems_cut_before_its_table or (good, len(bad)) == (log.rows, log.cut_rows)


@pytest.mark.slow
@given(logs(has_header=False), cutting)
def test_with_names_a_generated_log_needs_no_header(tmp_path, log, how):
    reader = zmr.csv(saved(tmp_path, log.text), names=list(log.rows[0]), columns=log.columns)
    good, bad = sorted_out(reader, *how)
    assert (good, len(bad)) == (log.typed, log.cut_rows)


@pytest.mark.slow
def test_one_call_reads_each_car_s_own_shape(fleet):
    fleet.broker()
    files = [(f"{n}.csv", text.encode("cp1252")) for n, text in enumerate(SHAPES.values())]
    fleet.worker("car1", share(fleet, "car1", dict(files[::2])))
    fleet.worker("car2", share(fleet, "car2", dict(files[1::2])))
    fleet.joined("car1", "car2")
    speeds = zmr.csv("fleet://trips", columns={"speed": float})
    with fleet.connect() as cluster:
        result = zmr.run(
            lambda row: [(row["speed"], 1)],
            lambda _, n: sum(n),
            speeds,
            cluster=cluster,
            split_size=20,
        )
    assert result == {10.0: len(SHAPES), 11.0: len(SHAPES)}
