"""`columns=` and `names=`, and typed cells."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import zmr
from tests.inputs.reading import at_every_size, records, saved, sorted_out


def test_rows_hold_only_the_columns_in_the_order_given(tmp_path):
    path = saved(tmp_path, "t, car, speed, rpm\n0, van , 1.5, 800\n1, , , \n2,bus\n")
    rows = list(zmr.csv(path, columns={"rpm": int, "car": str, "speed": float}))
    assert repr(rows) == repr(
        [
            {"rpm": 800, "car": "van ", "speed": 1.5},
            {"rpm": None, "car": "", "speed": None},
            {"rpm": None, "car": "bus", "speed": None},
        ]
    )
    assert list(zmr.csv(path, columns=["speed"])) == [{"speed": s} for s in ("1.5", "", None)]


@pytest.mark.parametrize("kind", [float, int])
@pytest.mark.parametrize("cell", ["", "-", "NA", "N/A", "NaN", " - ", '"NA"'])
def test_a_missing_number_is_none(tmp_path, kind, cell):
    path = saved(tmp_path, f"t,v\n0,{cell}\n1,2\n")
    assert records(zmr.csv(path, columns={"v": kind})) == [{"v": None}, {"v": 2}]


@pytest.mark.parametrize(
    ("cell", "kind", "delimiter", "value"),
    [
        ("1,5", float, ";", 1.5),
        ("1.5", float, ";", 1.5),
        ("-1,5E3", float, ";", -1500.0),
        ("-nan", float, ",", None),
        ("inf", float, ",", float("inf")),
        ("+007", int, ",", 7),
        ("9" * 30, int, ",", 10**30 - 1),
    ],
)
def test_a_number_arrives_as_one(tmp_path, cell, kind, delimiter, value):
    path = saved(tmp_path, f"t{delimiter}v\n0{delimiter}{cell}\n")
    assert repr(records(zmr.csv(path, columns={"v": kind}))) == repr([{"v": value}])


@pytest.mark.parametrize(
    ("cell", "kind", "delimiter"),
    [
        ("oops", float, ","),
        ("1_000", float, ","),
        ("50 km/h", float, ","),
        ("1,5", float, "\t"),
        ('"1,234"', float, ","),
        ("1.234,5", float, ";"),
        ("1.5", int, ","),
        ("1.000", int, ";"),
        ("1,000", int, ";"),
    ],
)
@pytest.mark.parametrize("first", ["0", "van"])
def test_any_other_cell_is_a_bad_record_even_in_the_first_row(
    tmp_path, cell, kind, delimiter, first
):
    rows = [["a", "v"], [first, cell], [first, "2"], [first, "3"]]
    path = saved(tmp_path, "".join(delimiter.join(row) + "\n" for row in rows))
    good, [(where, error)] = sorted_out(zmr.csv(path, columns={"v": kind}))
    assert (good, where) == ([{"v": 2}, {"v": 3}], "f, line 2")
    assert error.startswith(f"'v' is {cell.strip(chr(34))!r}, which isn't a")


cells = st.sampled_from(["", " ", "1", " 2.5", "-", "nan", "x", "#", "1_0", '"3"', "\t"])


@given(
    st.lists(st.lists(cells, min_size=1, max_size=4)),
    st.sampled_from([None, ["b"], {"b": float}]),
    st.sampled_from(["\n", "\r\n", ",\r\n"]),
)
def test_a_block_reads_as_its_rows_do_one_by_one(tmp_path, rows, columns, end):
    """A NUL before a blank line changes no record, but takes a block off the quick way."""
    top = f"a,b,c{end}" + f"1,2,3{end}" * 8
    lines = "".join(",".join(row) + end for row in rows)

    def read(tail):
        try:
            return sorted_out(zmr.csv(saved(tmp_path, top + lines + tail), columns=columns))
        except zmr.InputError as error:
            return str(error)

    assert read("") == read("\0\n")


@pytest.mark.parametrize(
    ("text", "line", "listed"),
    [
        ("t,Speed\n0,1\n", 1, "'speed' among ['t', 'Speed']"),
        ("Trip 12\n\nt;Speed\n0;1\n", 3, "'speed' among ['t', 'Speed']"),
        ("t,speed\n0,1\nt,rpm\n1,800\n", 3, "'speed' among ['t', 'rpm']"),
        ("t,gear,speed\n0,1,2\nt,gear,rpm\n1,2,800\n", 3, "'speed' among ['t', 'gear', 'rpm']"),
        ("t,rpm\n0,800\nt,rpm,speed\n1,900,5\n", 1, "'speed' among ['t', 'rpm']"),
        ("t,rpm\n0,800\n\0\0\0", 1, "'speed' among ['t', 'rpm']"),
    ],
)
def test_a_header_that_lacks_a_column_is_an_error_that_lists_its_own(
    run, tmp_path, text, line, listed
):
    reader = zmr.csv(saved(tmp_path, text), columns={"speed": float})
    for size in (None, 1):
        with pytest.raises(zmr.InputError) as caught:
            run(lambda row: None, None, reader, skip_bad_records=True, split_size=size)
        assert f"f, line {line}: " in str(caught.value)
        assert f"there is no column {listed}" in str(caught.value)


def test_no_row_is_lost_above_a_header_that_comes_again(tmp_path):
    path = saved(tmp_path, "t,v\nNA,NA\nNA,NA\nt,v\n2,60\n")
    assert records(zmr.csv(path, columns={"v": int})) == [{"v": None}, {"v": None}, {"v": 60}]
    with pytest.raises(zmr.InputError, match="names="):
        records(zmr.csv(saved(tmp_path, "t,v\n0,5,1\n1,6,1\nt,v,x\n2,7,1\n"), columns=["v"]))


def test_one_row_above_the_first_header_is_not_taken_for_a_preamble(tmp_path):
    path = saved(tmp_path, "0.0,50,900\nTime,Speed,RPM\n0.1,51,901\n0.2,52,902\n")
    with pytest.raises(zmr.InputError, match=r"names=.*skip_rows=1"):
        records(zmr.csv(path, columns={"Speed": int}))
    named = zmr.csv(path, columns={"Speed": int}, names=["Time", "Speed", "RPM"])
    assert [row["Speed"] for row in records(named)] == [50, 51, 52]
    assert len(records(zmr.csv(path, columns={"Speed": int}, skip_rows=1))) == 2


def test_a_file_with_no_rows_lacks_nothing(tmp_path):
    for text in ("", "\n\n", "\0" * 9, "t,speed\n", "t,speed", "t,speed\ns,km/h\n", "# Log 1\n"):
        assert records(zmr.csv(saved(tmp_path, text), columns={"speed": float})) == []


def test_repeated_names_are_numbered_as_in_pandas(tmp_path):
    pandas = pytest.importorskip("pandas")
    for header in ("a,a,a", "a,a,a.1", "a.1,a,a"):
        path = saved(tmp_path, f"{header}\n1,2,3\n")
        assert list(records(zmr.csv(path))[0]) == list(pandas.read_csv(path).columns)


@pytest.mark.parametrize(
    "text",
    [
        "van,50\nbus,60\n",
        "\ufeffvan;50\r\nbus;60",
        "Trip 12\n# May\nvan,50\nbus,60\n",
        "car,speed\nvan,50\ncar,speed\nbus,60\n",
        "speed,car\n50,van\n60,bus\n",
    ],
)
def test_names_are_for_files_with_no_header_but_allow_one(tmp_path, text):
    path = saved(tmp_path, text)
    assert at_every_size(zmr.csv(path, names=["car", "speed"]), path) == (
        [{"car": "van", "speed": "50"}, {"car": "bus", "speed": "60"}],
        [],
    )


@pytest.mark.parametrize("first", ["0,1", "0,oops,3", "oops,1,2", "0,1,2,3", "-,-,-"])
def test_with_names_an_odd_first_row_is_not_taken_for_a_preamble(tmp_path, first):
    reader = zmr.csv(saved(tmp_path, f"{first}\n1,2,3\n4,5,6\n"), names=list("abc"))
    assert len(records(reader)) == 3


def test_with_names_words_at_the_top_of_a_column_of_figures_are_rows(tmp_path):
    path = saved(tmp_path, "EC1,London\nW2,London\n10001,NYC\n94110,SF\n60601,Chicago\n")
    assert len(records(zmr.csv(path, names=["zip", "city"]))) == 5


@pytest.mark.parametrize("names", ["ab", "abcd"])
def test_too_few_or_too_many_names_are_an_error(tmp_path, names):
    reader = zmr.csv(saved(tmp_path, "Rate,10\n1,2,3\n4,5,6\n"), names=list(names))
    with pytest.raises(zmr.InputError, match=f"has 3 cells, but names= gives {len(names)}"):
        records(reader)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"columns": "speed"}, TypeError, "list of names"),
        ({"columns": []}, ValueError, "empty"),
        ({"columns": [0]}, TypeError, "names"),
        ({"columns": {"a": bool}}, TypeError, "float, int or str"),
        ({"columns": ["a", "a"]}, ValueError, "'a.1'"),
        ({"names": "a,b"}, TypeError, "list of names"),
        ({"names": {"a", "b"}}, TypeError, "list of names"),
        ({"names": ["a"], "columns": ["b"]}, ValueError, "isn't one of names"),
    ],
)
def test_wrong_options_are_refused_at_once(options, error, message):
    with pytest.raises(error, match=message):
        zmr.csv("any.csv", **options)
