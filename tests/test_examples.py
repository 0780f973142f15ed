import re
import subprocess
import sys
from collections import Counter, defaultdict

import pytest

from tests.conftest import ROOT, lines_of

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


@pytest.mark.parametrize("example", ["word_count", "grep", "sort", "inverted_index"])
def test_an_example_without_arguments_says_how_to_call_it(example):
    done = subprocess.run(
        [sys.executable, ROOT / "examples" / f"{example}.py"], capture_output=True
    )
    assert (done.returncode, done.stderr.endswith(b"PATH...\n")) == (1, True)
