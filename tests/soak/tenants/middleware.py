"""The part of the soak that has middleware and a mock: its declarations, actions and checks.

One middleware only watches, around the steps and subscribers of every other part too. Another gives this part's own
steps a tenant and a transaction, and sometimes fails. Each call has a number, which is its result.
"""

import asyncio
import json
import random
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from itertools import count

from crux_cloud import NonRetryableError, Retry, RunError, StepError, current_attempt
from tests.soak.violations import require

PREFIX = "session"
OWN_TENANT = "a function has its own tenant, and a body has none"
NO_FALSE_RESULT = "a result is recorded only if its middleware has committed"
_PAUSES = [0, 0.05, 1, 5, 70, 1200]

_tenant = ContextVar("tenant", default=None)


def _chance(seed):
    """The part's random generator, or None on a seed without it."""
    chance = random.Random(f"middleware 52 {seed}")
    return chance if chance.random() < 1 / 6 else None


def producers(seed):
    """Two tenants each start a run, and may step in later."""
    if not (chance := _chance(seed)):
        return []

    def call():
        trouble = chance.choices(["none", "raises", "before", "after", "slow", "swallowed"], [6, 2, 2, 3, 1, 0.5])[0]
        options = [name for name in ("undo", "once", "limit", "async", "mocked", "emit") if chance.random() < 0.25]
        return {"trouble": trouble, "options": options}

    def tenant(name):
        kinds = chance.choices(["run", "all", "child", "sleep", "fail"], [5, 2, 1, 1, 1], k=chance.randint(1, 2))
        program = [[kind, [call() for _ in range(2 if kind == "all" else 1)]] for kind in kinds]
        actions = [{"do": "session", "what": "start", "program": program, "is_async": chance.random() < 0.3}]
        for what in chance.choices(["cancel", "retry", "erase"], [3, 3, 1], k=chance.choice([0, 0, 1])):
            actions += [{"do": "pause", "seconds": chance.choice(_PAUSES)}, {"do": "session", "what": what}]
        return [action | {"tenant": name} for action in actions]

    return [tenant("north"), tenant("south")]


class Sessions:
    def __init__(self, app, commits, seed):
        self.app, self.commits, self.cloud = app, commits, None
        self.runs, self.stepped_in = {}, {}
        self.watched, self.open, self.strangers = [], 0, []
        self.numbers, self.called, self.committed = count(), Counter(), set()
        self.heard = []
        self.pending = ContextVar("pending")
        """The calls within the present transaction."""
        self.is_on = bool(chance := _chance(seed))
        if not chance:
            return
        for manager in (self.watch, self.transaction):
            app.middleware(partial(_awaiting if chance.random() < 0.4 else _plain, contextmanager(manager)))
        self.limit = app.limit("session", concurrency=1)
        self.plain, self.awaiting = app.workflow("session")(self.body), app.workflow("session-async")(self.async_body)
        app.subscriber("session-audit", on="session.worked")(self.hear)

    def watch(self, attempt):
        self.expect(None)
        if attempt.run_id:  # Asking for a subscriber's tags would make requests, which the other parts don't expect.
            self.watched.append((attempt.run_id, attempt.workflow, attempt.tags))
        self.open += 1
        try:
            yield
        finally:
            self.open -= 1

    def transaction(self, attempt):
        if not (attempt.workflow or attempt.name).startswith(PREFIX):
            yield
            return
        trouble = attempt.name.split()[-1].partition("#")[0] if attempt.number == 1 else None
        if trouble == "before":
            raise OSError("There is no connection.")
        _tenant.set(attempt.tags.get("tenant"))
        self.pending.set(calls := [])
        with suppress(*[OSError] * (trouble == "swallowed" and not attempt.name.startswith("undo"))):
            yield
            if trouble == "after":
                raise OSError("The commit has failed.")
            self.committed.update(calls)

    def expect(self, tenant):
        """A violation that was raised here would only fail an attempt."""
        if _tenant.get() != tenant:
            self.strangers.append((tenant, _tenant.get()))

    def work(self, tenant, spec):
        attempt = current_attempt()
        self.expect(tenant)
        self.pending.get().append(number := next(self.numbers))
        if "once" in spec["options"]:
            self.called[tenant, attempt.key] += 1
        if "emit" in spec["options"]:
            self.app.emit("session.worked", {"tenant": tenant}, idempotency_key=attempt.key)
        if attempt.number == 1 and spec["trouble"] in ("raises", "swallowed"):
            raise OSError("The work has failed.")
        if attempt.number == 1 and spec["trouble"] == "slow" and "async" not in spec["options"]:
            self.cloud.sleep(21)
        return number

    async def work_later(self, tenant, spec):
        await asyncio.sleep(0)
        return self.work(tenant, spec)

    def real(self, tenant, _spec):
        self.strangers.append((tenant, "a mocked function was called"))

    def hear(self, event):
        self.heard.append((event.payload["tenant"], _tenant.get()))

    def take(self, step, tenant, spec):
        self.expect(None)
        options = spec["options"]
        return step.run(
            f"work {spec['trouble']}",
            self.real if "mocked" in options else self.work_later if "async" in options else self.work,
            tenant,
            spec,
            retries=None if "once" in options and spec["trouble"] != "after" else Retry(3),
            timeout="20s" if spec["trouble"] == "slow" else None,
            at_most_once="once" in options,
            limit=self.limit if "limit" in options else None,
            undo=(lambda _: self.expect(tenant)) if "undo" in options else None,
        )

    def body(self, step, given):
        tenant, program = given
        for kind, specs in program:
            with suppress(StepError):
                if kind == "all":
                    step.all("all", [partial(self.take, tenant=tenant, spec=spec) for spec in specs])
                elif kind == "child":
                    step.invoke("child", self.plain, [tenant, [["run", specs]]])
                else:
                    self.take(step, tenant, specs[0])
            self.expect(None)
            if kind == "sleep":
                step.sleep("sleep", 30)
            elif kind == "fail":
                raise NonRetryableError("It gives up.")

    async def async_body(self, step, given):
        tenant, program = given
        for kind, specs in program:
            await asyncio.gather(*(self.take(step, tenant, spec) for spec in specs), return_exceptions=True)
            self.expect(None)
            if kind == "fail":
                raise NonRetryableError("It gives up.")

    def act(self, action, uid):
        tenant, what = action["tenant"], action["what"]
        if what == "start":
            self.cloud.mock(self.real, self.work)
            workflow = self.awaiting if action["is_async"] else self.plain
            run = workflow.trigger([tenant, action["program"]], idempotency_key=uid, tags={"tenant": tenant})
            self.runs[tenant] = run.id
            return
        self.stepped_in[tenant] = what
        if what == "erase":
            self.app.runs.erase(tags={"tenant": tenant}, cancel=True)
        else:
            with suppress(RunError):
                getattr(self.app.runs, what)(self.runs[tenant])

    def check(self):
        if not self.is_on:
            return
        require(not self.strangers, OWN_TENANT, self.strangers)
        require(not self.open, "middleware that has begun is always ended", self.open)
        for tenant, seen in self.heard:
            require(seen == tenant or (seen is None and self.stepped_in.get(tenant) == "erase"), OWN_TENANT, self.heard)
        for (tenant, key), calls in self.called.items():
            require(calls == 1 or self.stepped_in.get(tenant) == "retry", "at_most_once holds under middleware", key)
        stored = defaultdict(list)
        for run in (each.new for each in self.commits if each.new.get("kind") == "run"):
            stored[run["id"]].append((run["workflow"], json.loads(run.get("tags", "{}"))))
        for run_id, workflow, tags in self.watched:
            require((workflow, tags) in stored[run_id], "an attempt tells of its own run", run_id, workflow, tags)
            require(not workflow.startswith("crux."), "middleware sees none of the library's steps", workflow)
        for run_id in (id for id, versions in stored.items() if versions[0][0].startswith(PREFIX)):
            self.results_were_committed(run_id)

    def results_were_committed(self, run_id):
        steps = (each.new for each in self.commits if each.new.get("kind") == "step" and each.new["run"] == run_id)
        for step in steps:
            if step.get("status") == "completed" and step["name"].startswith("work"):
                result = step.get("result", "")
                is_erased = "erase" in self.stepped_in.values() and not result.isdigit() and result != "null"
                require(is_erased or json.loads(result) in self.committed, NO_FALSE_RESULT, step)


def _plain(manager, attempt):
    with manager(attempt):
        yield


async def _awaiting(manager, attempt):
    await asyncio.sleep(0)
    with manager(attempt):
        yield
    await asyncio.sleep(0)
