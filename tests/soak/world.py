"""Plays a scenario, and notes what producers, bodies and the table can each see."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache, partial

import boto3
from botocore.config import Config

from crux_cloud import App, CruxError, NonRetryableError, RunError, TransitionError


@dataclass
class Commit:
    turn: int
    at: datetime
    old: dict
    new: dict


@dataclass
class Reached:
    """A wait, as a body met it."""

    spec: dict
    start: datetime
    had: frozenset


@dataclass
class Execution:
    run: str
    branch: str
    name: str
    invoked_in_turn: int


@dataclass
class Notes:
    commits: list = field(default_factory=list)
    waits: dict = field(default_factory=dict)
    seen: dict = field(default_factory=lambda: defaultdict(set))
    executions: list = field(default_factory=list)
    receipts: dict = field(default_factory=lambda: defaultdict(set))
    resumed: dict = field(default_factory=dict)
    began: dict = field(default_factory=dict)
    started: dict = field(default_factory=lambda: defaultdict(set))
    sent: list = field(default_factory=list)
    cancel_asked: set = field(default_factory=set)


def flat(item):
    return {name: next(iter(value.values())) for name, value in (item or {}).items()}


def payload_of(action, producer, number):
    fields = {"key": action["key"], "n": action["n"], "even": action["n"] % 2 == 0}
    return {"producer": producer, "number": number, "uid": f"{producer}/{number}", **fields}


def accepted(payload):
    return payload["n"] > 0


class World:
    def __init__(self):
        self.notes = Notes()
        self.app = app = App("soak")
        self.cloud = None
        self.signals = {name: app.signal(name) for name in ("a", "b", "picky", "stop")}
        self.machine = app.machine("m", initial="x", states={"x": {"on": {"FLIP": "y"}}, "y": {"on": {"FLIP": "x"}}})
        self.tries = Counter()
        self.mended = set()
        self.emitting = {}

        def by_input(step, program):
            return self.perform(step, program, "", set())

        def by_event(step, event):
            return by_input(step, event.payload["program"])

        self.workflows = {
            "plain": app.workflow("plain")(by_input),
            "stoppable": app.workflow("stoppable", cancel_on=lambda _: self.signals["stop"])(by_input),
            "skip": app.workflow("skip", key=lambda _: "k")(by_input),
            "replace": app.workflow("replace", key=lambda _: "k", on_conflict="replace")(by_input),
        }
        app.workflow("on", on="on")(by_event)
        app.workflow("picky", on=self.signals["picky"].when(accepted))(by_event)

    def play(self, cloud, scenario):
        self.cloud, self.scheduler = cloud, cloud._simulator.scheduler
        cloud._stack.account.dynamodb.watchers[cloud.table_name].append(
            lambda change: self.notes.commits.append(
                Commit(self.scheduler.turns, cloud.now, flat(change.old), flat(change.new))
            )
        )
        self.machine.create("1")
        cloud.faults = scenario.faults
        for number, actions in enumerate(scenario.producers):
            cloud.spawn(partial(self.produce, f"p{number}", actions, [0]))
        cloud.advance("12h")
        # Whatever was lost, the table alone must now finish the work.
        cloud.faults = type(scenario.faults).only()
        cloud.advance("4d")

    def produce(self, producer, actions, progress):
        """After a crash it is called again, and repeats the action that it was at if that has a key."""
        while progress[0] < len(actions):
            number, action = progress[0], actions[progress[0]]
            progress[0] += not action.get("keyed", True)
            try:
                self.act(action, producer, number)
            except CruxError as error:
                if not error.transient:
                    raise
            else:
                progress[0] = number + 1

    def act(self, action, producer, number):
        app, notes, uid = self.app, self.notes, f"{producer}/{number}"
        latest = max((run for runs in notes.started.values() for run in runs), default=None)
        self.emitting.pop(self.scheduler.current.invocation, None)
        match action["do"]:
            case "pause":
                self.cloud.sleep(action["seconds"])
            case "emit":
                notes.began.setdefault(uid, self.cloud.now)
                row = {"TableName": self.cloud.table_name, "Item": {"pk": {"S": "row"}, "sk": {"S": uid}}}
                key, payload = uid if action["keyed"] else None, payload_of(action, producer, number)
                self.emitting[self.scheduler.current.invocation] = payload
                receipt = app.emit(action["name"], payload, idempotency_key=key, writes=[{"Put": row}])
                notes.receipts[uid].add(receipt)
            case "start" if action["how"] in self.workflows:
                run = self.workflows[action["how"]].trigger(action["program"], idempotency_key=uid)
                notes.started[uid].add(run.id)
            case "start":
                payload = {"uid": uid, "n": action["n"], "program": action["program"]}
                notes.started[uid].update(app.emit(action["how"], payload, idempotency_key=uid).run_ids)
            case "send":
                notes.sent.append(self.machine.send("1", "FLIP", idempotency_key=uid))
            case "stop":
                app.emit("stop", {"uid": uid}, idempotency_key=uid)
            case "cancel":
                notes.cancel_asked.add(latest)
                app.runs.cancel(latest)
            case "retry":
                self.mended.add(latest)
                try:
                    app.runs.retry(latest)
                except RunError as refusal:
                    assert refusal.code == "not_retryable"

    def perform(self, step, program, branch, had):
        return [self.perform_one(step, action, branch, f"s{number}", had) for number, action in enumerate(program)]

    def perform_one(self, step, action, branch, name, had):
        where = (step.run_id, branch, name)
        match action["do"]:
            case "run" | "boom":
                result = step.run(name, self.execute, where, action)
            case "sleep":
                result = step.sleep(name, action["seconds"])
            case "emit":
                result = step.emit(
                    name, action["name"], payload_of(action, f"{step.run_id}:{branch}", int(name[1:]))
                ).id
            case "send":
                try:
                    result = step.send(name, self.machine, "1", "FLIP").event_id
                except TransitionError as error:
                    raise AssertionError("the machine always takes FLIP") from error
            case "invoke":
                try:
                    result = step.invoke(name, self.workflows["plain"], action["program"])
                except RunError as error:
                    result = error.code
            case "all":
                own = [set(had) for _ in action["branches"]]
                prefix = f"{branch}." if branch else ""

                def follow(number, step):
                    own[number] = set(had)  # A branch may be replayed twice in one replay.
                    return self.perform(step, action["branches"][number], f"{prefix}{name}[{number}]", own[number])

                result = step.all(name, [partial(follow, number) for number in range(len(own))], limit=action["limit"])
                had.update(*own)
            case "wait":
                result = [self.wait(step, action, branch, f"{name}-{turn}", had) for turn in range(action["times"])]
        self.notes.seen[where].add(repr(result))
        return result

    def execute(self, where, action):
        self.notes.executions.append(Execution(*where, self.scheduler.current.invocation.began))
        self.tries[where] += 1
        if action["do"] == "boom" and where[0] not in self.mended:
            raise NonRetryableError("boom")
        if self.tries[where] <= action.get("failures", 0):
            raise ValueError("try again")
        # A read of its own that needn't be consistent, as users' steps make.
        boto3_client().get_item(TableName=self.cloud.table_name, Key={"pk": {"S": "row"}, "sk": {"S": "p0/1"}})
        return len(self.notes.executions)

    def wait(self, step, spec, branch, name, had):
        since = {
            None: lambda: None,
            "now": lambda: step.now(f"{name}-since"),
            "past": lambda: step.started_at - timedelta(hours=1),
        }[spec["since"]]()
        sources = [self.signals[each].when(accepted) if spec["predicate"] else each for each in spec["names"]]
        where = (step.run_id, branch, name)
        if where not in self.notes.waits and name.endswith("-0"):
            pause = {"do": "pause", "seconds": spec["ambush_at_deadline"] and (spec["timeout"] or 0)}
            actions = [pause] * bool(pause["seconds"]) + spec["ambush"]
            self.cloud.spawn(partial(self.produce, f"ambush{len(self.notes.waits)}", actions, [0]))
        start = since or step.started_at
        start -= timedelta(microseconds=start.microsecond % 1000)  # Events are stamped in whole milliseconds.
        self.notes.waits[where] = Reached(spec, start, frozenset(had))
        event = step.wait_for_event(name, sources, match=spec["match"], timeout=spec["timeout"], since=since)
        self.notes.seen[where].add(repr(event and event.id))
        self.notes.resumed.setdefault(where, self.cloud.now)
        had.update([event.id] if event else [])
        return event and event.id


@cache
def boto3_client():
    """One for the process: making it takes longer than most steps."""
    return boto3.client("dynamodb", config=Config(retries={"mode": "legacy", "max_attempts": 50}))
