"""Count each word: word_count.py PATH..."""

import sys

import zmr
from zmr import agg

paths = sys.argv[1:] or sys.exit(__doc__)


def words(line):
    for word in line.split():
        yield word, 1


for word, count in zmr.run(words, agg.sum, zmr.lines(paths)).items():
    print(word, count, sep="\t")
