import csv
import io
import json
import re
from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zmr
from tests.conftest import ROOT, share, shared
from tests.inputs.reading import located, records, saved
from tests.inputs.test_text import cutting

CLEAN = [{"car": "A 1", "speed": "07"}, {"car": "B", "speed": "1.5"}, {"car": "C", "speed": ""}]


def test_csv_spectrum_at_every_split_size():
    paths = sorted(shared("csv-spectrum").glob("*.csv"))
    assert len(paths) == 11
    for path in paths:
        expected = json.loads(path.with_suffix(".json").read_text())
        for size in range(1, path.stat().st_size + 2):
            assert records(zmr.csv(path), size) == records(zmr.csv(path), size, True) == expected


@given(
    st.lists(st.lists(st.text('ab,;"\r\n é🚗'), min_size=2, max_size=2).filter(any)),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    cutting,
)
def test_what_the_csv_module_writes_reads_back_at_any_split_size(tmp_path, rows, mark, end, how):
    writer = csv.writer(
        text := io.StringIO(), delimiter=mark, lineterminator=end, quoting=csv.QUOTE_ALL
    )
    writer.writerows([["x", "y"], *rows])
    assert records(zmr.csv(saved(tmp_path, text.getvalue())), *how) == [
        {"x": x, "y": y} for x, y in rows
    ]


@given(st.lists(st.lists(st.text("a \t\x0c"), min_size=2, max_size=2)), st.sampled_from("\r\n"))
def test_rows_without_quotes_read_as_the_csv_module_has_them(tmp_path, rows, end):
    lines = ["x,y", *map(",".join, rows)]
    expected = [row for row in csv.DictReader(lines, skipinitialspace=True) if any(row.values())]
    assert records(zmr.csv(saved(tmp_path, end.join(lines)), ",")) == expected


@settings(max_examples=500)
@given(st.text('a,," \r\n'), cutting)
def test_any_text_reads_the_same_split_or_whole(tmp_path, text, how):
    def outcome(*how):
        try:
            return located(zmr.csv(saved(tmp_path, "x,y\n" + text)), *how)
        except zmr.InputError as error:
            return str(error)

    assert outcome(*how) == outcome()


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("car,speed\nA 1,07\nB,1.5\nC,", {}),
        ("\ufeffcar;speed\r\nA 1;07\r\nB;1.5\r\nC;\r\n", {}),
        ("car\tspeed\rA 1\t07\rB\t1.5\rC\t\r", {}),
        ('"car"|"speed"\n"A 1"|"07"\n"B"|"1.5"\n"C"|""\n', {}),
        ("\ufeffsep=:\r\ncar:speed\nA 1:07\nB:1.5\nC:\n", {}),
        ("sep=;\ncar;speed\nA 1;07\nB;1.5\nC;\n", {"skip_rows": 1}),
        ("\n\ncar,speed\n\nA 1,07\n,\n  \nB,1.5\nC,\n\n,,\n", {}),
        (' car , speed \nA 1, 07\nB,  "1.5"\nC, \n', {}),
        ("car,speed,\nA 1,07,\nB,1.5,\nC,,\n", {}),
        ("car,speed\r\r\nA 1,07, \r\r\nB,1.5,\r\r\nC,,\r\r\n", {}),
        ('The "best trips\n\ncar,speed\nA 1,07\nB,1.5\nC,', {"skip_rows": 1}),
    ],
)
def test_a_file_as_it_is_saved_reads_as_the_clean_one(tmp_path, text, options):
    for size in (None, 1):
        assert records(zmr.csv(saved(tmp_path, text), **options), size) == CLEAN
    assert (
        records(
            zmr.csv(
                saved(tmp_path, text.lstrip("\ufeff").encode("utf-16")),
                encoding="utf-16",
                **options,
            )
        )
        == CLEAN
    )


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        ("Trips\ncar,speed\nA,1\n", "skip_rows=1"),
        ("Trips,,\n,,\ncar,speed,rpm\nA,1,2\n", "skip_rows=2"),
        ("Trips, May\nBy the garage\ncar,speed,rpm\nA,1,2\nB,1,2\n", "skip_rows=2"),
        ("Trips, May\ncar;speed\nA;1,5\nB;2,5\n", "skip_rows=1"),
        ("Trips, May\n\ncar,speed\nA,1\nB,2\n", "skip_rows=2"),
        ("Trips, May, 2026\ncar,speed\nA,1\nB,2\n", "skip_rows=1"),
        ("Trip 12, Monday, car 4\nname,city\nann,rome\nbob,oslo\n", "skip_rows=1"),
        ("car,speed, car\nA,1,B\n", "2 columns are named 'car'"),
        ("a,b;c\n1,2;3\n", "set delimiter="),
        ("car,speed\nA,1\n".encode("utf-16"), "encoding="),
        ("car,speed\nA,1\n".encode("utf-16-le"), "encoding="),
        ('car,note\nA,"cut\nB,"fine"\n', "line 2: a quote opens here"),
        ("x" * 200_000, "first 128 KiB"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_what_is_ambiguous_is_refused_with_its_cause(tmp_path, data, advice):
    for size in (None, 3):
        with pytest.raises(zmr.InputError, match=re.escape(advice)):
            records(zmr.csv(saved(tmp_path, data)), size)


def test_short_wide_and_odd_rows(tmp_path):
    long = "x" * 1_000_000
    text = f'a,b\n1\n1,2,3\n5" pipe,"{long}"\n"two\nlines",2\n1,"cut'
    short, wide, odd, tall, cut = located(zmr.csv(saved(tmp_path, text)), 4)
    assert short == ("f, line 2", {"a": "1", "b": None})
    assert (wide[0], wide[1].error) == ("f, line 3", "this row has more cells than the header's 2")
    assert (odd[1], tall[1]) == ({"a": '5" pipe', "b": long}, {"a": "two\nlines", "b": "2"})
    assert (cut[0], cut[1].error) == ("f, line 7", "this row ends inside a quoted cell")


def test_decimal_commas_one_column_and_no_rows(tmp_path):
    def read(text):
        return records(zmr.csv(saved(tmp_path, text)))

    assert read("speed, km/h;rpm\n1,5;800,5\n2;900\n")[1] == {"speed, km/h": "2", "rpm": "900"}
    assert read('note\n"a,b"\nc\n') == [{"note": "a,b"}, {"note": "c"}]
    assert read(",a\n0,x\n") == [{"": "0", "a": "x"}]
    assert read("") == read("a,b\n") == []


def test_a_quoted_cell_of_three_lines_across_a_split(run, tmp_path):
    rows = zmr.csv(saved(tmp_path, 'a,b\n1,"x\ny\nz"\n2,w\n'))
    assert run(lambda row: [(row["a"], row["b"])], None, rows, split_size=5) == {
        "1": ["x\ny\nz"],
        "2": ["w"],
    }


def test_the_example_makes_its_own_sample(script):
    code = (ROOT / "examples" / "engine_load.py").read_text()
    assert script(code) == script(code, "--batch")
    assert len(script(code).splitlines()) == 7


def test_real_logs_on_three_cars(fleet):
    logs = sorted(shared("obd").iterdir())
    fleet.broker()
    for number in range(3):
        car = f"car{number + 1}"
        fleet.worker(
            car, share(fleet, car, {log.name: log.read_bytes() for log in logs[number::3]})
        )
    fleet.joined("car1", "car2", "car3")
    loads, cut = defaultdict(list), []
    for number, log in enumerate(logs):
        with open(log, newline="") as file:
            for row in (reader := csv.DictReader(file, skipinitialspace=True)):
                band = int(float(row["VEHICLE_SPEED ()"]) // 20 * 20)
                loads[band].append(float(row["ENGINE_LOAD ()"]))
                if row["WARM_UPS_SINCE_CODES_CLEARED ()"] is None:
                    cut.append(f"car{number % 3 + 1}/{log.name}, line {reader.line_num}")
    means = [f"{sum(loads[band]) / len(loads[band]):.2f}" for band in sorted(loads)]
    for form in ([], ["--batch"]):
        out = fleet.run((ROOT / "examples" / "engine_load.py").read_text(), "fleet://trips", *form)
        assert [line.split()[-2] for line in out.splitlines()] == means

    last = lambda row: [(float(row["WARM_UPS_SINCE_CODES_CLEARED ()"]), 1)]  # noqa: E731
    with fleet.connect() as cluster:
        with pytest.raises(zmr.TaskError) as caught:
            zmr.run(last, None, zmr.csv("fleet://trips"), cluster=cluster)
        result = zmr.run(
            last, None, zmr.csv("fleet://trips"), cluster=cluster, skip_bad_records=True
        )
    assert caught.value.where in cut
    assert [skipped.where for skipped in result.skipped] == sorted(cut)
    assert len(cut) == 2
