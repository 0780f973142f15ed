import sys

from tools.benchmark import (
    broker,
    compare,
    daemons,
    detached,
    faults,
    fleets,
    inputs,
    links,
    logs,
    memory,
    purity,
    release,
    rounds,
    status,
    sweep,
    tables,
)

CASES = {
    "jobs": compare.four_jobs,
    "pool": compare.against_pool,
    "overhead": compare.overhead,
    "release": release.release,
    "memory": memory.memory,
    "inputs": inputs.inputs,
    "logs": logs.logs,
    "tables": tables.tables,
    "on_cars": tables.on_cars,
    "rounds": rounds.rounds,
    "sweep_small": sweep.small,
    "sweep": sweep.sweep,
    "sweep_large": sweep.large,
    "scale": memory.scale,
    "links": fleets.links,
    "far": links.far,
    "relay": links.relay,
    "detours": links.detours,
    "idle": links.idle,
    "hundred": fleets.hundred,
    "broker": broker.broker,
    "sandbox": fleets.sandbox,
    "page": status.page,
    "thousand": status.thousand,
    "ten_thousand": status.ten_thousand,
    "daemons": daemons.daemons,
    "refresh": detached.refresh,
    "so_far": detached.so_far,
    "waiting": detached.waiting,
    "faults": faults.faults,
    "skipping": faults.skipping,
    "purity": purity.purity,
    "paths": fleets.paths,
    "storm": faults.storm,
}

if unknown := set(sys.argv[1:]) - CASES.keys():
    sys.exit(f"no benchmark {min(unknown)!r}; there are {', '.join(CASES)}")
for name in sys.argv[1:] or [name for name in CASES if name != "pool"]:
    print(f"# {name}")
    for title, figures in CASES[name]():
        print(f"{title:<46} {figures}", flush=True)
