"""Every decision, and no socket, thread, clock or process.

Each core takes messages and the time, and its `step` returns commands for a loop to carry out. So
the simulator runs the very same code, and calls each core's `check` after every step.

    jobs/        how a job runs: stages, tasks, attempts, retries, placement
    broker/      the fleet's members and jobs, and the talk with workers and clients
    worker/      a worker's slots, and a car's own part of a job
    keeper/      detached jobs, their cars' parts and their answers
    owner.py     the side of whoever submitted a job
    transfer.py  the one way to move bytes
    session.py   a node's talk with a broker, which `uplink.py` finds and `channel.py` paces
    failover.py  standing in for a broker
"""
