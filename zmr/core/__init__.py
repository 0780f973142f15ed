"""Every decision, and no socket, thread, clock or process.

Each core takes messages and the time, and its `step` returns commands for a loop to carry out. So
the simulator runs the very same code, and calls each core's `check` after every step.

    jobs/        how a job runs: stages, tasks, attempts, retries, placement
    broker/      the fleet's members and jobs, and the talk with workers and clients
    worker/      a worker's slots, and a car's own part of a job
    owner.py     the side of whoever submitted a job
    transfer.py  the one way to move bytes
    failover.py  finding a broker, and standing in for one
"""
