"""How a job runs. The broker uses this for the fleet's jobs, and each car for its own part.

    stage.py      the states of a task, and the one table that moves it
    job.py        a list of stages, and when a later one is redone
    plan.py       which stages a job has
    shuffle.py    what each kind of task reads from the stage before it
    scheduler.py  the way in: outcomes arrive, and attempts begin

Placement, backups and orders only read a job. `retries.py` acts on it, as a part of the scheduler.
"""
