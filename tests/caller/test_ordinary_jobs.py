"""Jobs in the styles that people use with Spark, Dask and joblib need no `send=`.

Each runs on a fleet before the caller has called its function, and then locally.
"""

import re
from pathlib import Path

import pytest

TEXT = Path(__file__).with_name("ordinary_jobs.txt").read_text()
JOBS = dict(re.findall(r"(?ms)^=== (.*?)\n(.*?)(?=^=== |\Z)", TEXT))
BOTH_WAYS = """
same(fn_map, range(1, 40))
with zmr.LocalCluster(1, 1) as local:
    same(fn_map, range(1, 40), cluster=local)
"""


@pytest.mark.parametrize("name", JOBS)
def test_it_gives_what_the_loop_gives(fleet_user, name):
    code, *rest = re.split(r"(?m)^--- (.*)\n", JOBS[name])
    for library in re.findall(r"(?m)^# It needs (\w+)", code):
        pytest.importorskip(library)
    files = dict(zip(rest[::2], rest[1::2], strict=True))
    fleet_user(code + BOTH_WAYS, files, env={"REGION": "north", "DB_PASSWORD": "open sesame"})
