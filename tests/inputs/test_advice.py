"""Every refusal of a CSV file that names an option, and that the option works."""

import re

import pytest

import zmr
from tests.inputs.reading import records, saved


def table(header, *rows):
    return [dict(zip(header.split(","), row.split("/"), strict=True)) for row in rows]


CARS = table("car,speed", "A/1", "B/2")
TIMES = table("t,v", "0.5/1", "1.5/2")
PEOPLE = table("name,city", "ann/rome", "bob/oslo")
CAR_COLUMNS = {"columns": ["car", "speed"]}

# The file, the options that are refused, and each piece of advice with the rows that it gives.
CASES = {
    "a title as wide as the table": (
        "Trips, May\n\ncar,speed\nA,1\nB,2\n",
        {},
        [
            (CAR_COLUMNS, CARS),
            ({"names": ["Trips", "May"]}, table("Trips,May", "car/speed", "A/1", "B/2")),
        ],
    ),
    "a title that is wider": (
        "Trips, May, all\ncar,speed\nA,1\nB,2\n",
        {},
        [({"skip_rows": 1}, CARS), (CAR_COLUMNS, CARS)],
    ),
    "short rows that could be a table": (
        "name,city,note\nann,rome\nbob,oslo\n",
        {},
        [({"names": ["name", "city", "note"]}, [row | {"note": None} for row in PEOPLE])],
    ),
    "a title above words": (
        "People\nname,city\nann,rome\nbob,oslo\n",
        {},
        [({"skip_rows": 1}, PEOPLE), ({"columns": ["name", "city"]}, PEOPLE)],
    ),
    "a long title above words": (
        "People\n" * 20 + "name,city\nann,rome\nbob,oslo\n",
        {},
        [({"skip_rows": 20}, PEOPLE), ({"columns": ["name", "city"]}, PEOPLE)],
    ),
    "one column of words with commas": (
        "name\nLee, A\nRoy, B\n",
        {},
        [({"delimiter": "\t"}, table("name", "Lee, A", "Roy, B"))],
    ),
    "one column with decimal commas": (
        "v\n1,5\n2,5\n",
        {"columns": {"v": float}},
        [({"delimiter": ";"}, [{"v": 1.5}, {"v": 2.5}])],
    ),
    "a preamble that is a table": (
        "Setting,Value\nRate,10\nGain,2\n\nt,v,x\n0.5,1,\n1.5,2,\n",
        {},
        [({"columns": ["t", "v"]}, TIMES), ({"skip_rows": 4}, [r | {"x": ""} for r in TIMES])],
    ),
    "a long preamble that is a table": (
        "Setting,Value\n" + "Rate,10\n" * 20 + "t,v\n0.5,1\n1.5,2\n",
        {},
        [({"columns": ["t", "v"]}, TIMES)],
    ),
    "pairs directly above a log": (
        "Venue,Ring\nRate,10\nt,gear\ns,\n" + "0.5,N\n" * 9,
        {},
        [({"skip_rows": 2}, table("t,gear", "0.5/N") * 9)],
    ),
    "unknown units": (
        "t,v\nticks,furlongs\n0.5,1\n1.5,2\n",
        {},
        [
            ({"columns": ["t", "v"]}, TIMES),
            ({"names": ["t", "v"]}, table("t,v", "ticks/furlongs") + TIMES),
        ],
    ),
    "no header": ("0.5,1\n1.5,2\n", {}, [({"names": ["t", "v"]}, TIMES)]),
    "no header for the columns": (
        "0.5,1\n1.5,2\n",
        {"columns": ["t", "v"]},
        [({"names": ["t", "v"]}, TIMES)],
    ),
    "a header of numbers": (
        "400,450,520\n1,2,3\n",
        {},
        [({"columns": ["400", "450", "520"]}, table("400,450,520", "1/2/3"))],
    ),
    "a long preamble and no header": (
        "Channel : x\nRange : 20,0\n" * 150 + "0.5,1,7\n1.5,2,7\n",
        {},
        [({"names": ["t", "v", "x"]}, [row | {"x": "7"} for row in TIMES])],
    ),
    "a header that is one short": ("t\n0.5,1\n1.5,2\n", {}, [({"names": ["t", "v"]}, TIMES)]),
    "two delimiters": (
        "a,b;c\n1,2;3\n",
        {},
        [
            ({"delimiter": ","}, [{"a": "1", "b;c": "2;3"}]),
            ({"delimiter": ";"}, [{"a,b": "1,2", "c": "3"}]),
        ],
    ),
    "a row of words that may be a header": (
        "from,to\nann,bob\nto,from\ncy,di\n",
        {},
        [
            ({"columns": ["from", "to"]}, table("from,to", "ann/bob", "di/cy")),
            ({"names": ["from", "to"]}, table("from,to", "ann/bob", "to/from", "cy/di")),
        ],
    ),
    "words among figures that may be a header": (
        "a,b\n7,8\nt,v\n0.5,1\n1.5,2\n",
        {},
        [
            ({"columns": ["t", "v"]}, TIMES),
            ({"names": ["a", "b"]}, table("a,b", "7/8", "t/v", "0.5/1", "1.5/2")),
        ],
    ),
    "two rows that hold the only column": (
        "Channel,v\nRate,10\nt,v\n0.5,1\n1.5,2\n",
        {"columns": ["v"]},
        [({"columns": ["t", "v"]}, TIMES)],
    ),
    "rows above the first header": (
        "0.5,1\n1.5,2\nt,v\n0.5,1\n1.5,2\n",
        {"columns": ["t", "v"]},
        [({"names": ["t", "v"]}, TIMES * 2), ({"skip_rows": 2}, TIMES)],
    ),
    "narrower rows above the first header": (
        "7,8\n" * 9 + "t,v,x\n0.5,1,\n1.5,2,\n",
        {"columns": ["t", "v"]},
        [({"skip_rows": 9}, TIMES)],
    ),
    "two rows of words below a preamble": (
        "Station,4,a,b\nt,v\nTS,furlongs\n0.5,1\n1.5,2\n",
        {},
        [({"columns": ["t", "v"]}, TIMES)],
    ),
    "a comment that may be the header": (
        "# of cars,city\nthree,rome\n4,oslo\n",
        {},
        [
            ({"names": ["# of cars", "city"]}, table("# of cars,city", "three/rome", "4/oslo")),
            ({"skip_rows": 1}, table("three,rome", "4/oslo")),
        ],
    ),
    "a comment that may be a new header": (
        "t,v\n0.5,1\n# v,t\n1.5,2\n",
        {},
        [({"names": ["t", "v"]}, TIMES)],
    ),
    "a row that may be a header of other years": (
        "team,2019\nann,1\nteam,2021\n",
        {},
        [({"names": ["team", "2019"]}, table("team,2019", "ann/1", "team/2021"))],
    ),
    "utf-16": ("car,speed\nA,1\nB,2\n".encode("utf-16"), {}, [({"encoding": "utf-16"}, CARS)]),
    "utf-16 with no mark": (
        "car,speed\nA,1\nB,2\n".encode("utf-16-le"),
        CAR_COLUMNS,
        [({"encoding": "utf-16-le"}, CARS)],
    ),
    "a name that doesn't decode": (
        "t,°C\n1,2\n".encode("cp1252"),
        {"columns": ["°C"]},
        [({"encoding": "cp1252"}, [{"°C": "2"}])],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_advice_gives_the_clean_rows(tmp_path, case):
    data, options, advice = CASES[case]
    path = saved(tmp_path, data)
    for size in (None, 3):
        with pytest.raises(zmr.InputError) as caught:
            records(zmr.csv(path, **options), size)
        for followed, rows in advice:
            [(option, value)] = followed.items()
            assert (f"skip_rows={value}" if option == "skip_rows" else f"{option}=") in str(
                caught.value
            )
            assert records(zmr.csv(path, **options | followed), size) == rows


@pytest.mark.parametrize("case", CASES)
def test_advice_that_is_spelled_out_can_be_pasted(tmp_path, case):
    data, options, _ = CASES[case]
    path = saved(tmp_path, data)
    with pytest.raises(zmr.InputError) as caught:
        records(zmr.csv(path, **options))
    for option, value in re.findall(r"(\w+)=(\[.*?\]|\d+)", str(caught.value)):
        assert records(zmr.csv(path, **options | {option: eval(value)}))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ('car,note\nA,"cut\nB,"fine"\n', "line 2: a quote opens here"),
        ("x" * 300_000, "first 256 KiB"),
        ("# Log\n" * 50_000 + "t,v\n0,1\n", "first 256 KiB"),
    ],
    ids=["quote", "line", "preamble"],
)
def test_what_no_option_mends_is_refused_with_its_cause(tmp_path, data, cause):
    for size in (None, 3):
        with pytest.raises(zmr.InputError, match=cause):
            records(zmr.csv(saved(tmp_path, data)), size)
