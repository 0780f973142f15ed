"""One seed's story of detached jobs. The keeper suffers too, and the cars' files keep changing.

A job is handed over, looked at and refreshed in the storm, and every answer must be exact. Once
that is over, each car that can must get its latest files in. Then the job is cancelled, and nothing
of it may be left.
"""

import re

from msgspec.structs import replace

from tests.sim.changing import ChangingJob
from tests.sim.clients import ClientHost
from tests.sim.keepers import KeeperHost, MemoryArchive
from tests.sim.mishaps import Mishaps
from tests.sim.story import Story
from tests.sim.world import limits_of
from zmr.errors import Error
from zmr.protocol import limits
from zmr.protocol.mail import Question, Request
from zmr.protocol.messages import JobState
from zmr.protocol.model import CarChoice

_OF_THE_FLEET = (
    "no room|disk|damaged|can't fetch|no worker|kept leaving|can't store|no broker|standby|didn't"
)


class DetachedStory(Story):
    def __init__(self, seed, *, tracing=False):
        super().__init__(seed, tracing=tracing)
        self.limits["ENDED_JOBS"] *= 20  # Each answer is a job.
        self.archive = MemoryArchive(self.rng)
        self.archive.power_cuts = self.rng.choice([0, 0.1, 0.4])
        self.limit = self.rng.choice([1 << 40] * 9 + [600])
        self.kept = set()  # the jobs that the keeper has acknowledged
        self.refreshed_at = dict.fromkeys(
            self.jobs, 0.0
        )  # when the latest acknowledged one was asked
        self.ends = []  # of each question for an answer
        self.reader = ClientHost(self.world, "reader", jobs={}, leads=self.leads)

    def _make_fleet(self):
        self.too_brief = False
        super()._make_fleet()
        for name, car in self.cars.items():
            car.labels = {"model": "bus" if name == "car3" else "van"}
            if member := self.disks["broker"].stored.get(name):
                member.labels = car.labels

    def _make_job(self, name):
        rng = self.rng
        plain = super()._make_job(name)
        job = ChangingJob(plain.spec, plain.files)
        vars(job).update(vars(plain))
        shares = job.spec.shares
        job.spec = replace(
            job.spec,
            name=f"job {name}",
            detached=True,
            every=rng.choice([0, 0, 1, 4]) if shares else 0,
            wait=job.spec.wait if name in self.excuses.hurried else limits.FOREVER,
            cars=CarChoice(labels={"model": ["van"]} if shares and rng.random() < 0.3 else {}),
        )
        return job

    def chosen(self, job):
        cars = self.holders if job.spec.shares else []
        return {car for car in cars if job.spec.cars.fits(car, self.cars[car].labels)}

    # The machines

    def start(self, name):
        if name != "keeper":
            super().start(name)
        has_a_broker = "broker" in self.world.machines
        if name in ("keeper", "broker") and has_a_broker and "keeper" not in self.world.machines:
            KeeperHost(self.world, self.archive, limit=self.limit, on_crash=self.restart_keeper)

    def restart_keeper(self):
        self.world.after(self.rng.choice([0.3, 3]), self.start, "keeper")

    def _heal(self):
        self.archive.full = False
        self.archive.power_cuts /= 4
        self.world.after(20, setattr, self.archive, "power_cuts", 0)
        super()._heal()

    # What people do

    def submit(self, name):
        def then(ended):
            if not isinstance(ended.end, Error):
                assert (name, "job") in self.archive.rows, (
                    "it was acknowledged before it was stored"
                )
                self.kept.add(name)
            elif not re.search("no car shares|fits no car", str(ended.end)):
                assert re.search(_OF_THE_FLEET, str(ended.end)), ended.end

        question, bundle = self.jobs[name].handover(name)
        self.client.ask_keeper(question, then, bundle=bundle, patience=limits.LEASE)

    def ask(self, request, name, then=None):
        """Every reply is judged."""
        asked_at = self.world.now
        since = self.refreshed_at[name] if request is Request.RESULT else 0
        acknowledged = {car for job, car in self.archive.receipts if job == name}

        def judge(ended):
            reply = ended.end
            behind = None
            if isinstance(reply, Error):
                self.ends.append(reply)
                self._judge_error(name, str(reply))
            elif reply.state is JobState.CANCELLED:
                assert name in self.excuses.cancelled
            elif request is Request.REFRESH:
                self.refreshed_at[name] = max(self.refreshed_at[name], asked_at)
            elif request in (Request.SO_FAR, Request.RESULT):
                behind = self._judge_answer(name, request, ended, since, acknowledged)
            if then:
                then(reply, behind)

        question = Question(request=request, job=name)
        self.reader.wake(lambda: self.reader.ask_keeper(question, judge))

    def _judge_answer(self, name, request, ended, since, acknowledged):
        job = self.jobs[name]
        summary = ended.end.answer.summary
        self.ends.append(summary)
        named = {*summary.cars, *summary.missing}
        chosen = self.chosen(job)
        assert chosen - self.excuses.optional <= named <= chosen, "a car is left out unnamed"
        assert set(summary.missing).isdisjoint(summary.cars)
        if request is Request.RESULT:
            assert job.spec.partial or not summary.missing
            assert summary.cars or not job.spec.shares
        if not (self._is_faulty(job) or self.excuses.owners_copy):
            assert acknowledged - self.excuses.cars <= set(summary.cars), "a part is lost"
        may_be_old = job.spec.partial and (name in self.excuses.hurried or self._is_short_of_room())
        since = 0 if may_be_old or self.excuses.cars else since
        return job.check_answer(summary, ended.results, since=since)

    def _is_faulty(self, job):
        return bool(job.bad) or job.reduce_fails is not None

    def _is_short_of_room(self):
        return self.limit < limits.MB or self.excuses.owners_copy

    def _judge_error(self, name, said):
        job = self.jobs[name]
        if re.search("it is bad|bad records; the last|too many to skip", said):
            assert job.bad, said
        elif "the reduce is bad" in said:
            assert job.reduce_fails is not None
        elif "kept leaving too soon" in said and self.in_turn:
            pass  # A turn may be too short for all of an answer's steps.
        elif "no file on any car" in said:
            assert job.shared_paths
        elif re.search("stayed away|no car gave", said):
            assert name in self.excuses.hurried or self.excuses.cars or self._is_short_of_room(), (
                said
            )
        elif re.search("holds data but|can't answer", said):
            assert said.partition(" ")[0] in self.excuses.cars, said
        else:
            hurried = name in self.excuses.hurried
            assert self._is_short_of_room() or self.excuses.disk_filled or hurried, said
            assert re.search(_OF_THE_FLEET, said), said

    # The plot

    def play(self):
        """Gives each answer or error that was judged."""
        world = self.world
        with limits_of(self.limits):
            self._begin()
            assert world.run_until(self._are_handed_over, 300), "a job was never handed over"
            for name in sorted(self.kept - self.excuses.cancelled):
                self._bring_up_to_date(name)
            self.excuses.cancelled |= self.jobs.keys()
            for name in self.jobs:
                self._cancel(name)
            assert world.run_until(self._is_clean, world.now + 200), list(self._leftovers())
        return self.ends

    def _mishaps(self):
        return DetachedMishaps(self)

    def _submit(self, name):
        self.client.wake(self.submit, name)

    def _are_handed_over(self):
        return self.healed and not (self.client.alive and self.client.core.errands.open)

    def _wait_for(self, request, name):
        replies = []
        self.ask(request, name, lambda *reply: replies.append(reply))
        assert self.world.run_until(lambda: replies, self.world.now + 600), f"no {request}"
        return replies[0]

    def _cancel(self, name):
        self.world.run_until(lambda: False, self.world.now + 5)  # A handover may still be arriving.
        self._wait_for(Request.CANCEL, name)

    def _bring_up_to_date(self, name):
        job = self.jobs[name]
        able = self.chosen(job) - self.excuses.cars
        if job.spec.shares and (not job.spec.every or self.rng.random() < 0.3):
            self._wait_for(Request.REFRESH, name)
        expects_all = not (self._is_faulty(job) or self.limit < limits.MB)
        for _ in range(200):
            reply, behind = self._wait_for(Request.SO_FAR, name)
            if isinstance(reply, Error) or not expects_all:
                break
            summary = reply.answer.summary
            # A standing job also takes in the cars that have enrolled since it began.
            has_all = not job.spec.every or able <= summary.cars.keys()
            if has_all and able.isdisjoint([*behind, *summary.missing]):
                break
            self.world.run_until(lambda: False, self.world.now + 2)
        else:
            raise AssertionError(f"{behind} stayed behind, and {summary.missing} missing")
        if able == self.chosen(job):
            self._wait_for(Request.RESULT, name)

    def _leftovers(self):
        yield from super()._leftovers()
        yield self.archive.rows
        yield self.reader.store.jobs
        if keeper := self.world.machines.get("keeper"):
            yield from (keeper.store.jobs, keeper.core.state.reserved, keeper.store._in_memory)
        for name in self.cars.keys() - self.gone:
            if host := self.world.machines.get(name):
                yield host.core.detached.jobs


class DetachedMishaps(Mishaps):
    most = 25

    def __init__(self, story):
        super().__init__(story)
        del self._odds[self.client_disk_fails]
        self._odds |= {
            self.keeper_restarts: 6,
            self.keeper_disk_fails: 1.5,
            self.files_change: 14,
            self.refresh: 6,
            self.ask: 14,
        }

    def _everyone(self):
        return [*super()._everyone(), "keeper", "reader"]

    def car_restarts(self):
        name = self._car().name
        self.story.switch_off(name)
        self._restart(name)

    def broker_restarts(self):
        super().broker_restarts()
        if "broker" not in self.world.machines and (keeper := self.world.machines.get("keeper")):
            keeper.crash()

    def keeper_restarts(self):
        if keeper := self.world.machines.get("keeper"):
            keeper.crash()
            self.story.restart_keeper()

    def keeper_disk_fails(self):
        self.excuses.owners_copy = True
        if self.rng.random() < 0.4:
            self.story.archive.full = True
        else:
            self.story.archive.damage()

    def files_change(self):
        job = self.rng.choice(list(self.story.jobs.values()))
        if job.shared_paths:
            job.change(self.rng.choice(self.story.holders), self.world.now, self.rng)

    def _of_a_job(self, request):
        if self.story.kept:
            name = self.rng.choice(sorted(self.story.kept))
            if request is Request.CANCEL:
                self.excuses.cancelled.add(name)
            self.story.ask(request, name)

    def refresh(self):
        self._of_a_job(Request.REFRESH)

    def ask(self):
        self._of_a_job(self.rng.choice([Request.SO_FAR] * 3 + [Request.RESULT, Request.STATUS]))

    def cancel(self):
        self._of_a_job(Request.CANCEL)
