"""zmr works with the oldest version of each package that setup.cfg allows."""

import os
import re
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.conftest import ROOT, share


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_readmes_example_runs_locally_and_on_a_fleet(fleet, tmp_path, monkeypatch):
    """This one installs from the machine's own package index."""
    (source := tmp_path / "source").mkdir()
    for name in ("zmr", "setup.cfg", "pyproject.toml", "README.md"):
        os.symlink(ROOT / name, source / name)
    uv, programs = [find_uv_bin(), "-q"], tmp_path / "venv/bin"
    subprocess.run([*uv, "venv", "-p", sys.executable, programs.parent], check=True)
    lowest = ["pip", "install", "--resolution=lowest-direct", "-p", programs / "python", source]
    subprocess.run([*uv, *lowest], check=True)
    monkeypatch.setattr("tools.testbed.fleet.BIN", programs)

    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    count = "{'be': 2, 'not': 1, 'or': 1, 'to': 2}\n"
    alone = fleet.call("client", "python", "-c", example, env={"ZMR_BROKER": ""})
    assert alone.stdout == count, alone.stderr
    fleet.up(1, share(fleet, "car1", {}))
    assert fleet.run(example, python=programs / "python") == count
    assert "car1" in fleet.zmr("status").stdout

    # That car has no Polars, so it gets the caller's version.
    share(fleet, "car1", {"a.csv": "gear,speed\n1,10\n1,30\n"})
    tables = "zmr.tables('fleet://trips', {'gear': int, 'speed': float})"
    job = f"import zmr; print(zmr.run(lambda table: table, zmr.agg.mean, {tables}))"
    assert fleet.run(job) == "{1: 20.0}\n"
    assert list(fleet.folder.glob("car1/home/**/environments/*/site-packages/polars"))
