import re
import shutil
import subprocess
import sys
from collections import Counter, defaultdict

import pytest

from tests.conftest import ROOT, lines_of, share, shared

# Runs an example on a cluster of a given size, as if that were the default.
ON_CLUSTER = """
    import runpy, sys, zmr, zmr.client.default
    with zmr.LocalCluster(int(sys.argv[1]), 1) as cluster:
        zmr.client.default.cluster = lambda: cluster
        del sys.argv[:2]
        runpy.run_path(sys.argv[0], run_name="__main__")
"""


def expected(example, folder):
    lines = [(str(path), line) for path in sorted(folder.iterdir()) for line in lines_of(path)]
    if example == "word_count":
        counts = Counter(word for _, line in lines for word in line.split())
        return [f"{word}\t{counts[word]}" for word in sorted(counts)]
    if example == "grep":
        return [f"{name}:{line}" for name, line in lines if re.search("mo[nr]", line)]
    if example == "sort":
        return sorted(line for _, line in lines)
    index = defaultdict(set)
    for name, line in lines:
        for word in re.findall(r"\w+", line.lower()):
            index[word].add(name)
    return ["\t".join([word, *sorted(index[word])]) for word in sorted(index)]


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("example", ["word_count", "grep", "sort", "inverted_index"])
def test_an_example_equals_a_plain_loop_on_real_books(script, books, example, workers):
    arguments = ["mo[nr]"] * (example == "grep") + [books]
    out = script(ON_CLUSTER, workers, ROOT / "examples" / f"{example}.py", *arguments)
    assert out.split("\n")[:-1] == expected(example, books)


@pytest.mark.parametrize("example", ["word_count", "grep", "sort", "inverted_index", "can_signals"])
def test_an_example_without_arguments_says_how_to_call_it(example):
    done = subprocess.run(
        [sys.executable, ROOT / "examples" / f"{example}.py"], capture_output=True
    )
    assert (done.returncode, done.stderr.endswith(b"PATH...\n")) == (1, True)


@pytest.mark.slow
def test_can_logs_of_each_format_are_decoded_on_a_sandboxed_car(fleet):
    """The car installs the example's requirements from the machine's own package index."""
    import can

    dbc, truck = shared("can") / "j1939-demo.dbc", shared("can") / "truck.mf4"
    option = share(fleet, "car1", {"truck.mf4": truck.read_bytes()}, "can")
    folder = fleet.folder / "car1" / "can"
    frames = frames_of(shutil.copyfile(truck, fleet.folder / "copy.mf4"))
    for suffix in ("blf", "asc", "log"):
        with can.Logger(folder / f"truck.{suffix}") as log:
            for frame in frames:
                log(frame)
    fleet.broker()
    fleet.worker("car1", option)
    fleet.joined("car1")
    [worker] = fleet.status()["workers"]
    assert worker["sandbox"]
    code = (ROOT / "examples" / "can_signals.py").read_text()
    for pattern, logs in [("*.mf4", 1), ("*", 4)]:
        assert fleet.run(code, dbc, f"fleet://can/{pattern}").splitlines() == [
            f"CCVS1.WheelBasedVehicleSpeed: {1272 * logs} samples, mean 0.0000, largest 0",
            f"EEC1.EngineSpeed: {12_719 * logs} samples, mean 650.0486, largest 653.75",
        ]


def frames_of(path):
    import can
    from asammdf import MDF

    with MDF(path) as log:
        frames = log.get("CAN_DataFrame", *log.whereis("CAN_DataFrame")[0])
    fields = (frames.samples[f"CAN_DataFrame.{name}"] for name in ("ID", "DataLength", "DataBytes"))
    return [
        can.Message(
            timestamp=1e9 + time, arbitration_id=int(id_) & 0x1FFFFFFF, data=bytes(data[:size])
        )
        for time, id_, size, data in zip(frames.timestamps, *fields, strict=True)
    ]
