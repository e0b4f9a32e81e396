"""The part of the soak whose code changes under live runs: its workflows, their notes, and an operator's actions."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial

from pydantic import BaseModel

from crux_cloud import Failure, RunError, StepError, current_attempt
from crux_cloud._app import runtime_of
from crux_cloud._events import Span
from crux_cloud._workflows import RunFilter, mark_for_cancel
from tests.soak.edits.versions import BUGS
from tests.soak.interpreter import done, to_the_end

PREFIX = "edited"
PARENT, CHILD = f"{PREFIX}-parent", f"{PREFIX}-child"


class Result(BaseModel):
    work: str
    token: int


class StrictResult(Result):
    currency: str


@dataclass
class BodyCall:
    run: str
    version: str
    began: int
    edition: int
    uses: Counter = field(default_factory=Counter)
    """By name."""
    mismatches: list = field(default_factory=list)
    """The nodes that were given the result of other work."""


@dataclass
class Effect:
    """Something that came of a body's call, with what that call had been through by then."""

    run: str
    turn: int
    call_began: int
    edition: int
    mismatches: list
    uses: Counter
    is_a_return: bool
    """That counts only if the run's output is of this call."""


@dataclass
class Charge:
    """One attempt of a step, as a payment service would see it."""

    key: str
    began: int
    """The turn in which its invocation began."""


class Edits:
    def __init__(self, world, versions, is_async):
        self.world, self.app, self.versions, self.is_async = world, world.app, versions, is_async
        self.by_code = {}
        self.builds_dropped = []
        """The turn of each deploy that has dropped the earlier builds."""
        self.charges, self.repaired, self.retried, self.jobs = {}, set(), set(), []
        self.started, self.calls, self.effects, self.undone, self.awaited = {}, [], [], [], set()
        self.causes = []
        """Each good reason to undo something, as the turn and the run."""
        self.left_after_retries, self.lost_their_keys = [], []
        self.limit = self.app.limit(PREFIX, concurrency=1)
        self.run_limit = self.app.limit(f"{PREFIX}-runs", concurrency=1)
        self.parent, self.child = (self.declare(name) for name in ("parent", "child"))

    def declare(self, name):
        async def body(step, given):
            lease = step._branch.lease
            version = self.by_code.get(lease.code.id, "old")  # An old worker keeps its code.
            self.calls.append(
                call := BodyCall(step.run_id, version, self.world.scheduler.turns, lease.journal.id.edition)
            )
            await self.perform(step, call, getattr(self.versions, version)[name])
            return {
                "work": given["work"],
                "token": int(step.run_id[-8:], 16),
                "call": self.effect(call, is_a_return=True),
            }

        plain = body if self.is_async else lambda step, given: to_the_end(body(step, given))
        options = {
            "queue": {"key": lambda _: "k", "on_conflict": "queue"},
            "limit": {"limit": self.run_limit},
        }.get(self.versions.option if name == "parent" else None, {})
        return self.app.workflow(f"{PREFIX}-{name}", **options)(plain)

    def effect(self, call, is_a_return=False):
        turn = self.world.scheduler.turns
        self.effects.append(
            Effect(call.run, turn, call.began, call.edition, list(call.mismatches), call.uses.copy(), is_a_return)
        )
        return len(self.effects) - 1

    def charge(self, call):
        token = self.effect(call)
        self.charges[token] = Charge(current_attempt().key, self.world.scheduler.current.invocation.began)
        return token

    def cause(self, run_id):
        self.causes.append((self.world.scheduler.turns, run_id))

    async def perform(self, step, call, program):
        for node in program:
            call.uses.update([node["name"]] if "work" in node else [])
            try:
                work = await getattr(self, f"do_{node['do']}")(step, call, node)
            except StepError as error:
                if error.code == "worker_died" or error.cause_type == "TimeoutError":
                    self.cause(call.run)
                raise
            if work not in (None, node.get("work")):
                call.mismatches.append(node)

    async def do_run(self, step, call, node):
        take_effect = partial({}.pop, "typo") if node.get("has_bug") else partial(self.charge, call)

        def execute(work, _wording):
            return {"work": work, "token": take_effect()}

        is_strict = getattr(self.versions, call.version).get("is_strict")
        options = {"returns": StrictResult if is_strict else Result, "undo": self.undo_of(call, node)}
        options |= {"limit": self.limit} if node["limit"] else {}
        name, work, wording = node["name"], node["work"], node["wording"]
        if node["way"] == "closure":
            return (await done(step.run(name, lambda: execute(work, wording), **options))).work
        if node["way"] == "declared":
            return (await done(self.app.step(name=name, **options)(execute)(work, _wording=wording))).work
        return (await done(step.run(name, execute, work, wording, **options))).work

    def undo_of(self, call, node):
        """A survey goes past results that are for other work, so an undo is judged by its own result alone."""

        def note(work, result):
            mismatches = [] if result["work"] == work else [node]
            effect = replace(self.effects[self.effect(call)], mismatches=mismatches)
            self.effects[-1] = effect
            self.undone.append((effect, result["token"]))

        work = node["work"]
        return (lambda result: note(work, dict(result))) if node["undo"] else None

    async def do_invoke(self, step, call, node):
        given = {"work": node["work"], "wording": node["wording"]}
        return (await done(step.invoke(node["name"], self.child, given, undo=self.undo_of(call, node))))["work"]

    async def do_emit(self, step, _call, node):
        payload = {"work": node["work"], "wording": node["wording"]}
        receipt = await done(step.emit(node["name"], f"{PREFIX}.done", payload))
        events = (commit.new for commit in self.world.notes.commits if commit.new.get("pk") == f"event#{receipt.id}")
        return next((node["work"] if f'"{node["work"]}"' in event["payload"] else "other" for event in events), None)

    async def do_wait(self, step, call, node):
        match = {"run": call.run, "work": node["work"]}
        if node["is_answered"] and (call.run, node["work"]) not in self.awaited:
            self.awaited.add((call.run, node["work"]))
            actions = [{"do": "pause", "seconds": 10}, {"do": "edits", "what": "answer", "payload": match}]
            self.world.cloud.spawn(partial(self.world.produce, f"edits{len(self.awaited)}", actions, [0]))
        event = await done(
            step.wait_for_event(node["name"], f"{PREFIX}.go", match=match, timeout=90, since=step.woken_at)
        )
        return event and event.payload["work"]

    async def do_sleep(self, step, _call, node):
        await done(step.sleep(node["name"], node["seconds"]))

    async def do_undo(self, step, call, node):
        self.cause(call.run)
        await done(step.undo(node["name"]))

    async def do_decline(self, _step, call, _node):
        self.cause(call.run)
        raise ValueError("declined")

    async def do_bug(self, _step, _call, _node):
        raise KeyError("typo")

    async def do_group(self, step, call, node):
        def follow(program, step):
            return self.perform(step, call, program) if self.is_async else to_the_end(self.perform(step, call, program))

        async def to_win(program, step):
            await done(follow(program, step))
            self.cause(call.run)  # The loser's children are cancelled.

        def race(program, step):
            return to_win(program, step) if self.is_async else to_the_end(to_win(program, step))

        programs, how = node["branches"], node["how"]
        if how == "race":
            await done(step.race(node["name"], {str(at): partial(race, each) for at, each in enumerate(programs)}))
        elif how == "gather":
            await asyncio.gather(*(follow(each, step) for each in programs))
        elif how == "task_group":
            async with asyncio.TaskGroup() as group:
                for each in programs:
                    group.create_task(follow(each, step))
        else:
            await done(
                step.all(node["name"], [partial(follow, each) for each in programs], fail_fast=how == "fail_fast")
            )

    def act(self, action, uid):
        chosen = list(self.started.values())[action.get("run", 0) :][:1]
        match action["what"]:
            case "start":
                self.started[uid] = self.parent.trigger({"work": "order"}, idempotency_key=uid).id
            case "deploy":
                self.deploy(action["version"], action["keep"])
            case "answer":
                self.app.emit(f"{PREFIX}.go", action["payload"], idempotency_key=uid)
            case "cancel":
                self.cancel(chosen)
            case "cancel_all":
                self.cancel_together(list(self.started.values()))
            case "retry":
                self.retry(chosen)
            case "repair":
                self.repair(action)
            case "repair_all":
                self.repair_all(action)

    def deploy(self, version, keep=True):
        self.world.cloud.deploy(self.app, keep=keep)
        self.by_code[runtime_of(self.app).workflows.code_id] = version
        self.builds_dropped += [] if keep else [self.world.scheduler.turns]

    def choose_step(self, action):
        """A run, which may be a child, and the name of one of its steps."""
        items = (commit.new for commit in self.world.notes.commits if commit.new.get("kind") == "run")
        run_ids = list(dict.fromkeys(item["id"] for item in items if item["workflow"] in (PARENT, CHILD)))
        run = self.app.runs.get(run_ids[action["run"] % len(run_ids)]) if run_ids else None
        steps = [step for step in run.steps if step.kind != "undo"] if run else []
        if not steps:
            return None, None
        step = steps[action["step"] % len(steps)]
        return run, f"{step.branch}.{step.name}".lstrip(".")

    def repair(self, action):
        run, step = action.get("chosen") or self.choose_step(action)
        action["chosen"] = (run, step)  # After a crash, the same is asked again.
        if run:
            self.cause(run.id)
            try:
                self.app.runs.retry(run.id, from_step=step, undo=action["undo"])
            except RunError as refusal:
                assert refusal.code == "not_retryable"
            else:
                self.repaired.add(run.id)

    def repair_all(self, action):
        run, step = self.choose_step(action)
        if run:
            self.causes.append((self.world.scheduler.turns, None))
            jobs, wanted = runtime_of(self.app).jobs, RunFilter.of(run.workflow)
            self.jobs.append(jobs.repair(wanted, Span(), step, undo=action["undo"], dry_run=False).id)

    def cancel(self, run_ids):
        for run_id in run_ids:
            self.cause(run_id)
            self.app.runs.cancel(run_id)

    def cancel_together(self, run_ids):
        store = runtime_of(self.app).bus.store
        for run_id in run_ids:
            self.cause(run_id)
            mark_for_cancel(store, store.runs.require(run_id), Failure("cancelled", "All were cancelled."))
        self.cancel(run_ids)

    def retry(self, run_ids):
        for run_id in run_ids:
            self.retried.add(run_id)
            try:
                self.app.runs.retry(run_id)
            except RunError as refusal:
                assert refusal.code == "not_retryable"
                self.lost_their_keys += [run_id] if "its key" in str(refusal) else []

    def failed_by_bugs(self, *workflows):
        runs = (run for workflow in workflows for run in self.app.runs.list(workflow, "failed"))
        return [run.id for run in runs if run.error.is_bug]

    def mend(self):
        """Once the faults are over, an operator tries each version in turn on the runs that bugs have failed."""
        versions = ["old"] if self.versions.edit in BUGS else ["old", "new"]
        for version in versions if self.versions.mends_by_retry else ():
            self.mend_with(version, self.retry, PARENT)
        self.left_after_retries = self.failed_by_bugs(PARENT) if self.versions.mends_by_retry else []
        for version in versions:
            self.mend_with(version, self.cancel, PARENT, CHILD)

    def mend_with(self, version, action, *workflows):
        if failed := self.failed_by_bugs(*workflows):
            self.deploy(version)
            action(failed)
            self.world.cloud.advance("3h")
