import csv
import io
import json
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
        ("Trips\ncar,speed\nA 1,07\nB,1.5\nC,", {}),
        ("Trips,,\n,,\ncar,speed,\nA 1,07,\nB,1.5,\nC,,\n", {}),
        ("# By the garage, in May\n\ncar;speed\nA 1;07\nB;1.5\nC;\n", {}),
        ("car,speed\n,km/h\nA 1,07\nB,1.5\nC,", {}),
        ("car,speed\nA 1,07\n\ufeffcar,speed\nB,1.5\nC,", {}),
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
    "text",
    [
        "name,city\nann,rome\nbob,oslo\n",
        "name,kind\nfoo,name\nbar,kind\n",
        "word\nthe\nword\n#tag\n",
        "quantity,unit\nspeed,km/h\nload,%\n",
        "speed,rpm\nNA,NA\n1,2\n3,4\n",
        "speed,rpm\n-,N/A\n1,2\n",
        "speed,rpm\nnull,n/a\n1,2\n",
        "speed,rpm\nERR,ERR\n1,2\n",
        "car,speed,rpm\nvan,,\nbus,1,2\n",
        "name,score\nann,absent\nbob,12\n",
        "name,score\nann,11\nbob,absent\ncy,12\n",
        "gear\nN\n1\n2\n",
        "#,car,speed\n1,van,50\n2,bus,60\n",
        "# of laps,car\n12,van\n14,bus\n",
        "# time,speed\n0.0,10\n0.1,11\n",
        "#tag,city\nann,rome\n",
        "id,car\n#1,van\n#2,bus\n",
        "id,speed\n# 1,50\n# 2,60\n",
        "colour,name\n#ff0000,red\nblue,blue\n",
        "what,count\n# of cars,12\nvans,3\n",
        "speed,rpm\n#N/A,800\n50,#DIV/0!\n",
        "host,size\n//nas/a,1\n//nas/b,2\n",
        "country,2019,2020\nfr,1,2\nde,3,4\n",
        "0,1,2\n5,6,7\n0,1,2\n",
        "1990,2000,2010\n1.5,2.5,3.5\n",
        "id,tags\n1,a;b\n2,c;d\n",
        "id,tags\n1,5;6\n2,7;8\n",
        "note\nhello\na;b\nworld\n",
        "time,speed\n1,50\n2,60\nTotal,110\n",
        "a,b,c\n1,2\n3,4\n",
        "order,total\n#1001,5\n1003,7\n1004,8\n#####,9\n",
        "rate,growth\n5%,7%\n0,0\n3%,4%\n",
        "a,b\n<0.1,<0.2\n1,2\n3,4\n",
        "name,h,w\nann,DNF,DNS\nbob,170,60\ncy,180,70\n",
        'id,txt\n1,"a\nid,txt\n7,b"\n2,"x id,txt,y"\n',
    ],
)
def test_an_ordinary_table_reads_as_the_csv_module_has_it(tmp_path, text):
    expected = list(csv.DictReader(io.StringIO(text)))
    path = saved(tmp_path, text)
    for size in (None, 1, 9):
        assert records(zmr.csv(path), size) == expected
    if text.count(",") > 1:
        for name in expected[0]:
            assert records(zmr.csv(path, columns=[name])) == [{name: r[name]} for r in expected]


def test_real_logs_read_as_the_csv_module_has_them_but_for_a_cut_cell():
    for log in shared("obd").iterdir():
        with open(log, newline="") as file:
            expected = list(csv.DictReader(file, skipinitialspace=True))
        for row in expected:
            row.pop(None, None)
        if not log.read_bytes().endswith(b"\n"):
            present = [name for name, cell in expected[-1].items() if cell is not None]
            expected[-1][present[-1]] = None
        assert records(zmr.csv(log), 100_000) == expected
        typed = dict.fromkeys(["ENGINE_RPM ()", "WARM_UPS_SINCE_CODES_CLEARED ()"], float)
        assert records(zmr.csv(log, columns=typed)) == [
            {name: row[name] and float(row[name]) for name in typed} for row in expected
        ]


junk = st.lists(
    st.sampled_from([*'xy1#,,;"\n\n\r\0 ', "x,y\n", "y,x\n", "s,km/h\n", "1,2\n", "# a\n", "1.5"])
).map("".join)


@settings(max_examples=400)
@given(
    junk | junk.map("x,y\n".__add__),
    st.sampled_from([{}, {"columns": ["y"]}, {"columns": {"x": int}}, {"names": ["x", "y"]}]),
    cutting,
)
def test_any_file_gives_rows_or_an_input_error_at_any_split_size(tmp_path, text, options, how):
    def outcome(*how):
        try:
            return located(zmr.csv(saved(tmp_path, text), **options), *how)
        except zmr.InputError as error:
            return str(error)

    assert outcome(*how) == outcome()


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
    assert len(script(code).splitlines()) == 8


@pytest.mark.slow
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
    out = fleet.run((ROOT / "examples" / "engine_load.py").read_text(), "fleet://trips")
    assert [line.split()[-2] for line in out.splitlines()[1:]] == means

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
