"""Seeded inputs, made once and kept in the cache folder."""

import random
import shutil
import string
from itertools import accumulate
from pathlib import Path

import platformdirs

ROOT = Path(platformdirs.user_cache_dir("zmr-bench"))
MB = 1_000_000


def kept(name, fill):
    folder = ROOT / name
    if not folder.exists():
        shutil.rmtree(draft := ROOT / "draft", ignore_errors=True)
        draft.mkdir(parents=True)
        fill(draft, random.Random(name))
        draft.rename(folder)
    return folder


def prose(size, files=1, words=100_000):
    """Lines of twelve words, drawn by Zipf's law."""

    def fill(folder, rng):
        spelling, vocabulary = random.Random(0), {}
        while len(vocabulary) < words:
            length = spelling.randint(2, 9)
            vocabulary["".join(spelling.choices(string.ascii_lowercase, k=length))] = None
        vocabulary = sorted(vocabulary, key=lambda word: len(word) * spelling.random())
        weights = list(accumulate(1 / rank for rank in range(1, words + 1)))
        for number in range(files):
            with open(folder / f"{number:05}.txt", "w") as file:
                left = size // files
                while left > 0:
                    drawn = rng.choices(
                        vocabulary, cum_weights=weights, k=min(left // 8, 12_000) + 12
                    )
                    lines = (" ".join(drawn[at : at + 12]) for at in range(0, len(drawn), 12))
                    left -= file.write("\n".join(lines) + "\n")

    return kept(f"prose-{size}-{files}-{words}", fill)


def records(count):
    """Lines of 100 bytes, whose first ten are a random key."""

    def fill(folder, rng):
        letters = (string.ascii_letters + string.digits + "+/").encode() * 4
        with open(folder / "records.txt", "wb") as file:
            for done in range(0, count, 10_000):
                block = bytearray(rng.randbytes(100 * min(10_000, count - done)).translate(letters))
                block[99::100] = b"\n" * (len(block) // 100)
                file.write(block)

    return kept(f"records-{count}", fill)


def table(size):
    """A CSV file of twelve numeric columns."""

    def fill(folder, rng):
        def row():
            cells = [
                rng.randrange(7),
                rng.randrange(6000),
                *(rng.random() * 100 for _ in range(10)),
            ]
            return ",".join(f"{cell:.6g}" for cell in cells) + "\n"

        rows = [row() for _ in range(50_000)]
        with open(folder / "log.csv", "w") as file:
            left = size - file.write(",".join(f"c{number}" for number in range(12)) + "\n")
            while left > 0:
                left -= file.write("".join(rng.choices(rows, k=10_000)))

    return kept(f"table-{size}", fill) / "log.csv"


def obd_logs(size, files=8):
    """Logs of 27 columns as an OBD-II logger writes them: CRLF, and a space after each comma."""

    def fill(folder, rng):
        def row():
            cells = (rng.random() * rng.choice([1, 100, 100, 1000]) for _ in range(27))
            return ", ".join(f"{cell:.6f}" for cell in cells) + ",\r\n"

        names = [f"SENSOR_{number} ()" for number in range(27)]
        names[2], names[4] = "VEHICLE_SPEED ()", "ENGINE_LOAD ()"
        rows = [row() for _ in range(50_000)]
        for number in range(files):
            with open(folder / f"trip{number}.csv", "w", newline="") as file:
                left = size // files - file.write(",".join(names) + "\r\n")
                while left > 0:
                    left -= file.write("".join(rng.choices(rows, k=min(1000, left // 250 + 1))))

    return kept(f"obd-{size}-{files}", fill)


def as_parquet(logs):
    """The same rows as a folder of `obd_logs`, in one file for each."""
    import polars as pl

    def fill(folder, rng):
        for path in logs.iterdir():
            table = pl.read_csv(path, infer_schema=False, truncate_ragged_lines=True)
            numbers = table.select(pl.all().str.strip_chars().cast(float))
            numbers.write_parquet(folder / f"{path.stem}.parquet")

    return kept(f"{logs.name}-parquet", fill)


def many_and_few():
    """The same 100 MB as 20,000 files and as eight."""
    many = prose(100 * MB, 20_000)

    def fill(folder, rng):
        paths = sorted(many.iterdir())
        for number in range(8):
            (folder / str(number)).write_bytes(b"".join(map(Path.read_bytes, paths[number::8])))

    return many, kept("few", fill)
