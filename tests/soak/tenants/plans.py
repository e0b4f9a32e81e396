"""The part of the soak in which runs have priorities and their limits are overridden: its declarations and actions."""

import random
from contextlib import suppress
from functools import partial

from crux_cloud import NonRetryableError, RunError
from tests.soak.interpreter import Call

PREFIX = "plans"
OF_RUNS, OF_STEPS = f"{PREFIX}-runs", f"{PREFIX}-steps"
DECLARED = {
    OF_RUNS: {"concurrency": 2, "rate": None, "burst": 1},
    OF_STEPS: {"concurrency": 2, "rate": "1/2s", "burst": 2},
}
_PAUSES = [0, 0, 0.3, 1, 5, 20, 70]
_NAMED_IN_TESTS = (2254, 364033, 374943)
"""These seeds are kept for a rare interleaving, which more producers would change."""


def producers(seed):
    """One starts runs, which all want the same limit, and one or two change that limit meanwhile."""
    chance = random.Random(f"plans {seed}")
    if chance.random() < 5 / 6 or seed in _NAMED_IN_TESTS:
        return []
    limit, is_async = chance.choice([OF_RUNS, OF_STEPS]), chance.random() < 0.25
    # Only while no run ends does it show whether a raise has woken those that wait.
    times_longer = chance.choice([1, 400])

    def do(what, **fields):
        return {"do": "plans", "what": what, **fields}

    def pause(pauses=_PAUSES):
        return {"do": "pause", "seconds": chance.choice(pauses)}

    def start():
        job = {
            "tenant": chance.choice("aaaaab"),
            "priority": chance.choice([0, 0, 2, 600]),
            "seconds": chance.choice([1, 10, 30]),
            "times_longer": times_longer,
            "then": chance.choice([None, None, None, None, "child", "continue", "fail"]),
        }
        return do("start", workflow=f"{limit}-async" if is_async else limit, job=job)

    def change():
        key = chance.choice(["a", None])
        if chance.random() < 0.2:
            return do("reset", limit=limit, key=key)
        settings = {"concurrency": chance.choice([1, 1, 1, 3])} if chance.random() < 0.75 else {}
        if not settings or chance.random() < 0.3:
            settings |= {"rate": chance.choice(["10/s", "2/s", "1/20s"]), "burst": chance.choice([None, 1, 3])}
        return do("set", limit=limit, key=key, settings=settings)

    starts = [each for _ in range(chance.randint(3, 4)) for each in (pause([0, 0, 0, 1, 6]), start())]
    starts += [pause(), do(chance.choice(["cancel", "retry", "deploy", "erase"]))]
    changes = [[each for _ in range(count) for each in (pause(), change())] for count in chance.choice([[2], [1, 1]])]
    return [starts, *changes]


class Plans:
    def __init__(self, world):
        self.world, app = world, world.app
        self.limits = {name: app.limit(name, **settings) for name, settings in DECLARED.items()}
        self.bodies, self.attempts = [], []
        self.jobs = {}
        """What each run was triggered with."""
        self.is_mended = self.has_erased = False
        self.child = app.workflow(f"{PREFIX}-child")(self.body_of_child)
        options = {"priority": lambda job: job["priority"], "tags": lambda job: {"plan": job["tenant"]}}
        limits = {OF_RUNS: self.limits[OF_RUNS].per(lambda job: job["tenant"]), OF_STEPS: None}
        self.workflows = {
            name + suffix: app.workflow(name + suffix, limit=limit, **options)(body)
            for name, limit in limits.items()
            for suffix, body in (("", self.body), ("-async", self.async_body))
        }

    def call(self, run_id, **fields):
        scheduler = self.world.scheduler
        return Call(run_id, scheduler.turns, self.world.cloud.now, scheduler.current.invocation, **fields)

    def work(self, run_id, job):
        call = self.call(run_id)
        self.attempts.append((job["tenant"], call))
        try:
            self.world.cloud.sleep(job["seconds"])
        finally:
            call.ended_in_turn = self.world.scheduler.turns

    def fail(self):
        if not self.is_mended:
            raise NonRetryableError("It is broken.")

    def take_a_step(self, step, job):
        if step._branch.lease.run.workflow.startswith(OF_RUNS):
            return step.sleep("work", job["seconds"] * job["times_longer"])
        work = partial(self.work, step.run_id, job)
        undo = (lambda _: work()) if job["then"] == "fail" else None
        return step.run("work", work, limit=self.limits[OF_STEPS].per(job["tenant"]), undo=undo)

    def go_on(self, step, job):
        if job["then"] == "continue":
            step.continue_as_new(job | {"then": None, "priority": "not asked for"})
        return step.invoke("child", self.child, job) if job["then"] == "child" else step.run("fail", self.fail)

    def body(self, step, job):
        self.bodies.append((job["tenant"], self.call(step.run_id, may_work=step._branch.is_live)))
        self.take_a_step(step, job)
        if job["then"]:
            self.go_on(step, job)

    async def async_body(self, step, job):
        self.bodies.append((job["tenant"], self.call(step.run_id, may_work=step._branch.is_live)))
        await self.take_a_step(step, job)
        if job["then"]:
            await self.go_on(step, job)

    def body_of_child(self, step, job):
        self.take_a_step(step, job)

    def erase_again(self):
        """The first erasure has left the runs that were live, and its notes of them."""
        if self.has_erased:
            self.world.cloud.spawn(partial(self.world.produce, "plans", [{"do": "plans", "what": "erase"}], [0]))

    def act(self, action, uid):
        world, runs = self.world, self.world.app.runs
        match action["what"]:
            case "start":
                run = self.workflows[action["workflow"]].trigger(action["job"], idempotency_key=uid)
                self.jobs[run.id] = action["job"]
            case "set":
                self.limits[action["limit"]].set(action["key"], **action["settings"])
            case "reset":
                self.limits[action["limit"]].reset(action["key"])
            case "cancel":
                runs.cancel(min(self.jobs))
            case "retry":
                self.is_mended = True
                for run_id in (run_id for run_id, job in self.jobs.items() if job["then"] == "fail"):
                    with suppress(RunError):
                        runs.retry(run_id)
            case "erase":
                self.has_erased = True
                runs.erase(tags={"plan": "a"})
            case "deploy" if not world.edits:  # Otherwise that part deploys.
                world.cloud.deploy(world.app)
