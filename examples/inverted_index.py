"""List the files that each word is in: inverted_index.py PATH..."""

import re
import sys

import zmr

paths = sys.argv[1:] or sys.exit(__doc__)


def postings(name, line):
    for word in re.findall(r"\w+", line.lower()):
        yield word, name


def distinct(word, names):
    return sorted(set(names))


for word, names in zmr.run(postings, distinct, zmr.lines(paths)).items():
    print(word, *names, sep="\t")
