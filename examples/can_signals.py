"""Each signal's samples, mean and largest value in raw CAN logs: can_signals.py DBC PATH...

The logs may be MDF4 (.mf4), BLF, ASC or candump (.log). With a path such as 'fleet://can', each car
decodes its own, and only a few numbers for each signal leave it. A log that its library can't read
is left out and named. An MDF4 or BLF log that a power cut has ended is read as far as it goes.
"""

import sys
from pathlib import Path

import zmr
from zmr import agg

REQUIREMENTS = ["asammdf>=8", "cantools>=39", "python-can>=4.3"]


def mdf_signals(path, dbc):
    from asammdf import MDF

    with MDF(path) as log:
        decoded = log.extract_bus_logging({"CAN": [(dbc, 0)]}, ignore_value2text_conversion=True)
    with decoded:
        for signal in decoded.iter_channels():
            [name] = (name for name, kind in signal.display_names.items() if kind == "message")
            for value in signal.validate().samples.tolist():
                yield name, value


def frame_signals(path, dbc):
    import can
    import cantools

    database = cantools.database.load_file(dbc)
    by_id = {(m.frame_id, m.is_extended_frame): m for m in database.messages}
    by_group = {group_of(m.frame_id): m for m in database.messages if m.protocol == "j1939"}
    with can.LogReader(path) as frames:
        for frame in frames:
            message = by_id.get((frame.arbitration_id, frame.is_extended_id))
            if message is None and frame.is_extended_id:
                message = by_group.get(group_of(frame.arbitration_id))
            if message is None or frame.is_error_frame or frame.is_remote_frame:
                continue
            for name, value in message.decode(bytes(frame.data), decode_choices=False).items():
                yield f"{message.name}.{name}", value


def group_of(frame_id):
    """A J1939 message is known by its parameter group, whatever its priority and its sender."""
    from cantools import j1939

    return j1939.pgn_from_frame_id(frame_id)


def main(dbc, *paths):
    def signals(path):
        decode = mdf_signals if path.suffix.lower() in (".mf4", ".mdf") else frame_signals
        return decode(path, Path(dbc).name)  # `files=` puts it in the task's working folder.

    result = zmr.run(
        signals,
        {"count": agg.count, "mean": agg.mean, "peak": agg.max},
        zmr.paths(paths),
        files=[dbc],
        requirements=REQUIREMENTS,
        skip_bad_records=True,
    )
    for signal, figures in result.items():
        count, mean, peak = figures.values()
        print(f"{signal}: {count} samples, mean {mean:.4f}, largest {peak:.12g}")
    for where, _, error in result.skipped:
        print(f"left out {where}: {error}", file=sys.stderr)


if len(sys.argv) < 3:
    sys.exit("usage: can_signals.py DBC PATH...")
main(*sys.argv[1:])
