"""The docs' code runs, their links lead somewhere, and they name every option."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT, share
from tests.jobs import until
from zmr.cli import broker, main, worker
from zmr.client.api import Keywords
from zmr.protocol.messages import Stats

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCKS = [
    pytest.param(code, id=page.name)
    for page in PAGES
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
]


@pytest.mark.parametrize("code", BLOCKS)
def test_the_code_runs(script, code):
    shutil.copy(ROOT / "README.md", script.folder)
    script(code)
    assert script.stderr == ""


def test_the_way_from_a_laptop_to_a_standing_question(fleet):
    page = (ROOT / "docs/detached.md").read_text()
    trial, one_car, submit, attach = re.findall(r"```py(?:thon)?\n(.*?)```", page, re.DOTALL)
    fleet.broker()
    fleet.worker(
        "ada", share(fleet, "ada", {"a.csv": "Speed,Load\n42,30\n55,50\n"}), "--label=model=van"
    )
    fleet.joined("ada")
    band = "{'mean': 40.0, 'rows': 2}"
    assert fleet.run(trial + one_car + submit) == f"{{40.0: {band}}}\n"
    assert fleet.zmr("result", "load").stdout == '"key","mean","rows"\n40.0,40.0,2\n'
    assert fleet.run(f"import zmr\n{attach}").startswith(f"{band} [] 20")


MESSY_LOGS = {
    "ada": "Logger 2.1\n\nTime,Speed,Load\ns,km/h,%\n0,42,30\n1,,35\n2,55,50\n",
    "bob": "\ufeffTime;Load;Speed\r\n0;70,5;81\r\n# lap 2\r\nTime;Speed;Load\r\n1;45;-\r\n",
    "cyd": "Time,Speed,Load\n0,59,10\nGPS lost\n1,90,79.5\n2,4" + "\0" * 512,
}


@pytest.mark.slow
def test_the_readmes_standing_question_over_messy_logs_and_nat(cars):
    (question,) = re.findall(r"```py\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    cars.broker()
    cars.behind_nat("cyd")
    paths = ["monday.csv", "TRIP0001.CSV", "2026/monday.csv"]
    for (car, log), path in zip(MESSY_LOGS.items(), paths, strict=True):
        cars.worker(car, share(cars, car, {path: log}))
    cars.joined(*MESSY_LOGS)
    cars.run(question)
    until(lambda: "3 of 3 answered" in cars.zmr("status", "load").stdout)
    result = cars.zmr("result", "load", "--so-far", "--out", "load.csv")
    answer = (cars.folder / "client/load.csv").read_text()
    assert answer == '"key","mean","rows"\n40,30.0,3\n80,75.0,2\n'
    assert "Skipped records: 2." in result.stderr


@pytest.mark.slow
def test_the_demos_answer_grows_as_cars_come_by():
    command = [sys.executable, "-m", "tools.testbed.demo", "--turns=6", "--seconds=0"]
    out = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    answers = re.findall(r"(\d) of 5 cars; trips: (\d)", out)
    growth = [(int(cars), int(trips)) for cars, trips in answers]
    assert growth == [(1, 1), (2, 2), (3, 3), (4, 4), (5, 5), (5, 6)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub("[`.,]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_every_option_is_documented():
    api, commands = ((ROOT / "docs" / name).read_text() for name in ("api.md", "commands.md"))
    for name in [*Keywords.__annotations__, *Stats.__struct_fields__]:
        assert f"`{name}`" in api
    for command in (broker.main, worker.main, *main.main.commands.values()):
        for option in (o for parameter in command.params for o in parameter.opts if o[0] == "-"):
            assert option in commands or option == "--join-from"  # The worker gives it to itself.
    assert all(f"`zmr {name}" in commands for name in main.main.commands)
