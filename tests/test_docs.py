"""The docs' code runs, their links lead somewhere, and they name every option."""

import re
import shutil

import pytest

from tests.conftest import ROOT, share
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub("[`.]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_every_option_is_documented():
    api, commands = ((ROOT / "docs" / name).read_text() for name in ("api.md", "commands.md"))
    for name in [*Keywords.__annotations__, *Stats.__struct_fields__]:
        assert f"`{name}`" in api
    for command in (broker.main, worker.main, *main.main.commands.values()):
        for option in (o for parameter in command.params for o in parameter.opts if o[0] == "-"):
            assert option in commands
    assert all(f"`zmr {name}" in commands for name in main.main.commands)
