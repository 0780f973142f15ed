"""Logs with all that loggers do to them, each beside the rows that a clean file would give."""

import random
from dataclasses import dataclass, field

from hypothesis import strategies as st

UNITS = {"Time": "s", "Speed": "km/h", "RPM": "1/min", "Load (%)": "%", "Gear": "", "O2 1": "V"}
TYPES = {"Time": float, "Speed": float, "RPM": int, "Load (%)": float, "Gear": str, "O2 1": float}
EVENTS = ["power cut", "new header", "power cut and new header"]
COMMENTS = ["# Lap 3: 00:01:10.000", "#pit", "# a, b; c", '# said, "hello', "// 1,2,3", "#"]
TITLES = ["%Log%", "Version : 1", "Made by Logger v2.0 ( beta ).", 'The "best trips', "", "[data]"]
PAIRS = [
    ["Venue", "Test Ring"],
    ["Sample Rate", "10", "Hz"],
    ["Time", "10:30 AM"],
    ["Channel", "Speed"],
    ["Created", "01/02/2025", "10:00"],
    ["ForkNote", "dry, warm; windy"],
    ["Beacon Markers", "52.5", "103.0", "150.2", "199.9", "250.0", "301.5", "355.1"],
    ["Driver", ""],
]


@dataclass
class Log:
    text: str
    columns: dict
    rows: list = field(default_factory=list)  # with every column, as text
    typed: list = field(default_factory=list)  # with `columns`
    cut_rows: int = 0
    size_of_table: int = 0  # bytes, from the first row on


class Logger:
    def __init__(
        self, rng, *, delimiter, end, preamble_lines, has_header=True, longest_repeated=400
    ):
        self.rng = rng
        self.delimiter = delimiter
        self.end = end
        self.has_header = has_header
        self.longest_repeated = longest_repeated  # lines of a preamble that may come again
        self.quotes = rng.random() < 0.3
        self.gap = delimiter + rng.choice(["", "", " "])
        self.trailing = rng.choice(["", "", "", delimiter])
        self.decimal_comma = delimiter == ";" and rng.random() < 0.5
        self.has_units = rng.random() < 0.5
        self.names = ["Time", *rng.sample(sorted(UNITS.keys() - {"Time"}), rng.randint(1, 4))]
        if has_header and rng.random() < 0.2:
            self.names.reverse()
        wanted = rng.sample(self.names, rng.randint(1, len(self.names)))
        self.log = Log("", {name: TYPES[name] for name in wanted})
        self.preamble = self.make_preamble(preamble_lines)

    def line(self, cells):
        def spelled(cell):
            return f'"{cell}"' if self.quotes or self.delimiter in cell else cell

        return self.gap.join(map(spelled, cells))

    def make_preamble(self, count):
        kinds = [COMMENTS, TITLES, list(map(self.line, PAIRS))]
        lines = [line for kind in self.rng.sample(kinds, self.rng.randint(1, 3)) for line in kind]
        drawn = self.rng.choices(lines, k=count)
        # With no header, a first line such as "Rate,10" can't be told from a bad row.
        return drawn if self.has_header or not drawn else ["%Log%", *drawn[1:]]

    def write(self, line):
        self.log.text += line + self.end

    def nuls(self):
        self.log.text += "\0" * self.rng.choice([1, 2, 3, 64])

    def heading(self, *, with_preamble):
        for line in self.preamble if with_preamble else []:
            self.write(line)
        if not self.has_header:
            return
        self.write(self.line(self.names))
        if self.has_units:
            self.write(self.line([UNITS[name] for name in self.names]))
            if self.rng.random() < 0.3:
                self.write("")

    def cell(self, name):
        """As it is written, and as it is typed."""
        if name == "Gear":
            gear = self.rng.choice(["N", "low", "high", "é", "a,b;c"])
            return gear, gear
        if name != "Time" and self.rng.random() < 0.15:
            return self.rng.choice(["", "-", "NA", "N/A", "NaN"]), None
        value = self.rng.randrange(9000) if name == "RPM" else self.rng.randrange(-99, 999) / 4
        return str(value).replace(".", "," if self.decimal_comma else "."), value

    def row(self):
        cells = {name: self.cell(name) for name in self.names}
        self.write(self.line([text for text, _ in cells.values()]) + self.trailing)
        self.log.rows.append({name: text for name, (text, _) in cells.items()})
        self.log.typed.append({name: cells[name][1] for name in self.log.columns})

    def rows(self):
        for _ in range(self.rng.choice([1, 2, 3, 12])):
            if self.rng.random() < 0.15:
                self.write(self.rng.choice([*COMMENTS[:2], *COMMENTS[3:], ""]))
            self.row()

    def power_cut(self):
        if self.rng.random() < 0.5:
            self.log.text += self.line(["1"] * len(self.names))[: self.rng.randint(2, 9)]
            self.log.cut_rows += 1
        self.nuls()

    def start_again(self):
        unused = sorted(UNITS.keys() - {*self.names})
        if self.has_header and unused and self.rng.random() < 0.4:
            self.names.insert(self.rng.randint(1, len(self.names)), self.rng.choice(unused))
        if self.has_header and self.rng.random() < 0.4:
            self.rng.shuffle(self.names)
        again = self.rng.random() < 0.3 and len(self.preamble) <= self.longest_repeated
        self.heading(with_preamble=again)


@st.composite
def logs(draw, *, has_header=True, most_events=4, longest_repeated=400):
    rng = random.Random(draw(st.integers(0, 1 << 32)))
    logger = Logger(
        rng,
        delimiter=draw(st.sampled_from(",;\t|")),
        end=draw(st.sampled_from(["\n", "\r\n", "\r"])),
        preamble_lines=draw(st.integers(0, 15) | st.integers(0, 400)),
        has_header=has_header,
        longest_repeated=longest_repeated,
    )
    return written(logger, draw(st.lists(st.sampled_from(EVENTS), max_size=most_events)))


def written(logger, events):
    if logger.rng.random() < 0.1:
        logger.nuls()
    logger.heading(with_preamble=True)
    top = len(logger.log.text.encode())
    logger.rows()
    for event in events:
        if "power cut" in event:
            logger.power_cut()
        if "new header" in event:
            logger.start_again()
        logger.rows()
    if logger.rng.random() < 0.3:
        logger.power_cut()
    logger.log.size_of_table = len(logger.log.text.encode()) - top
    return logger.log
