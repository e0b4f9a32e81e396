"""Plays a scenario, and notes what producers, bodies and the table can each see."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial

from crux_cloud import App, Batch, CruxError, Debounce, RunError, SignalError
from crux_cloud._app import runtime_of
from crux_cloud.operations._operator.limits import resume
from tests.soak.chats import Chats
from tests.soak.edits.part import Edits
from tests.soak.interpreter import Interpreter, accepted, payload_of
from tests.soak.people import People
from tests.soak.records import Records, is_its_own
from tests.soak.streams.part import Streams
from tests.soak.tenants.keys import Keys
from tests.soak.tenants.maps import Maps
from tests.soak.tenants.middleware import Sessions
from tests.soak.tenants.plans import Plans
from tests.soak.tenants.schedules import Schedules

TIMEOUT = timedelta(minutes=30)
BATCH = 3
QUIET = timedelta(seconds=4)


@dataclass
class Commit:
    turn: int
    at: datetime
    old: dict
    new: dict
    still_open: list
    """The items of earlier transactions that had not ended yet, so that a query might miss them."""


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
    undone: list = field(default_factory=list)
    runs: dict = field(default_factory=dict)
    asked: dict = field(default_factory=dict)
    answers: dict = field(default_factory=lambda: defaultdict(dict))
    cancel_asked: set = field(default_factory=set)
    unknown_to_the_emitter: set = field(default_factory=set)
    bodies: list = field(default_factory=list)
    limited_attempts: list = field(default_factory=list)


def flat(item):
    return {name: next(iter(value.values())) for name, value in (item or {}).items()}


def key_of(event):
    return str(event.payload["key"])


def ids_of(_step, given):
    return [event.id for event in (given if isinstance(given, list) else [given])]


class World:
    def __init__(self, scenario):
        self.notes = Notes()
        self.app = app = App("soak")
        self.cloud = None
        self.signals = {name: app.signal(name) for name in ("a", "b", "picky", "stop")}
        self.machine = app.machine("m", initial="x", states={"x": {"on": {"FLIP": "y"}}, "y": {"on": {"FLIP": "x"}}})
        self.records = Records(app)
        self.edits = scenario.versions and Edits(self, scenario.versions, scenario.is_async)
        self.chats = Chats(app, self.notes.commits)
        self.people = People(app, self.notes.commits)
        self.streams = Streams(app, self.notes.commits)
        self.keys = Keys(app, self.notes.commits) if scenario.has_keys else None
        self.plans = Plans(self) if scenario.has_plans else None
        self.maps = Maps(self) if scenario.has_maps else None
        self.schedules = Schedules(app, self.notes.commits, scenario.faults.seed) if scenario.has_schedules else None
        self.sessions = Sessions(app, self.notes.commits, scenario.faults.seed)
        self.tries = Counter()
        self.mended = set()
        self.emitting = {}

        body, limits = Interpreter(self, scenario.is_async).body(), scenario.limits
        rate = {"rate": f"1/{limits.interval * 1000:g}ms", "burst": limits.burst}
        run_slots, run_rate = app.limit("runs", concurrency=limits.run_slots), app.limit("starts", **rate)
        step_slots, step_rate = app.limit("steps", concurrency=limits.step_slots), app.limit("calls", **rate)
        self.step_limits = {"slots": step_slots, "rate": step_rate, "both": [step_rate, step_slots]}

        self.workflows = {
            "plain": app.workflow("plain")(body),
            "stoppable": app.workflow("stoppable", cancel_on=lambda _: self.signals["stop"])(body),
            "skip": app.workflow("skip", key=lambda _: "k")(body),
            "replace": app.workflow("replace", key=lambda _: "k", on_conflict="replace")(body),
            "timed": app.workflow("timed", timeout=TIMEOUT)(body),
            "limited": app.workflow("limited", limit=run_slots.per(lambda _: "k"))(body),
            "paced": app.workflow("paced", limit=[run_rate, run_slots.per("k")])(body),
            "queue": app.workflow("queue", key=lambda _: "k", on_conflict="queue")(body),
        }
        app.workflow("on", on="on")(body)
        app.workflow("picky", on=self.signals["picky"].when(accepted))(body)
        app.workflow("batch", on="batch", batch=Batch(BATCH, "30s", key=key_of))(ids_of)
        app.workflow("debounce", on="debounce", debounce=Debounce(QUIET, key=key_of, max_wait="6s"))(ids_of)
        self.emitters = {"now": app, "older": App("soak"), "oldest": App("soak")}
        for name in ("batch", "debounce"):
            self.emitters["older"].workflow(name, on=name)(ids_of)

    def play(self, cloud, scenario):
        self.cloud, self.scheduler = cloud, cloud._simulator.scheduler

        def note(change):
            still_open = [key for each in cloud._simulator.network.open for _, key in each.items]
            commit = Commit(self.scheduler.turns, cloud.now, flat(change.old), flat(change.new), still_open)
            self.notes.commits.append(commit)

        cloud._stack.account.dynamodb.watchers[cloud.table_name].append(note)
        self.records.cloud = self.people.cloud = self.streams.cloud = self.sessions.cloud = cloud
        self.machine.create("1")
        if self.keys:
            self.keys.begin(cloud)
        if self.schedules:
            self.schedules.begin(cloud)
        cloud.faults = scenario.faults
        for number, actions in enumerate(scenario.producers):
            cloud.spawn(partial(self.produce, f"p{number}", actions, [0]))
        cloud.advance("12h")
        self.erase_again()
        # Whatever was lost, the table alone must now finish the work.
        cloud.faults = type(scenario.faults).only()
        cloud.advance("4d")
        if self.edits:
            self.edits.mend()

    def erase_again(self):
        """Under the same faults. An erasure leaves a live run, and one whose messages are lost can be live for days."""

        def has_live_runs():
            runs = {each.new["id"]: each.new for each in self.notes.commits if each.new.get("kind") == "run"}
            live = (run["workflow"] for run in runs.values() if "ended" not in run)
            return any(is_its_own(name) or name.startswith("crux.erasure") for name in live)

        if (self.maps and self.maps.has_erased) or self.records.has_erased or self.people.erased:
            for _ in range(12):
                if has_live_runs():
                    self.cloud.advance("6h")
            self.records.erase_again()
            self.people.erase_again()
            if self.plans:
                self.plans.erase_again()
            if self.maps:
                self.maps.erase_again()
            self.cloud.advance("1d")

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
                emitter = self.emitters[action.get("by", "now")]
                notes.unknown_to_the_emitter.update([uid] if emitter is self.emitters["oldest"] else [])
                receipt = emitter.emit(action["name"], payload, idempotency_key=key, writes=[{"Put": row}])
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
            case "hold":
                store = runtime_of(app).workflows.bus.store
                store.pauses.set("limited", is_paused=True)
                self.cloud.sleep(action["seconds"])
                resume(store, "limited")
            case "reply":
                self.reply(action, uid)
            case "edits":
                self.edits.act(action, uid)
            case "chat":
                self.chats.act(action, uid)
            case "people":
                self.people.act(action, uid)
            case "keys":
                self.keys.act(action)
            case "schedules":
                self.schedules.act(action)
            case "session":
                self.sessions.act(action, uid)
            case "stream":
                self.streams.act(action, uid)
            case "maps":
                self.maps.act(action, uid)
            case "plans":
                self.plans.act(action, uid)
            case other:
                getattr(self.records, other)(action, uid)

    def reply(self, action, uid):
        token = action["token"]
        try:
            if action["how"] == "heartbeat":
                self.app.heartbeat(token)
                return
            self.app.answer(token, uid) if action["how"] == "answer" else self.app.answer(token, error=uid)
        except SignalError as refusal:
            if refusal.code not in ("idempotency_conflict", "run_ended"):
                raise
        else:
            self.notes.answers[action["where"]].setdefault(uid, self.cloud.now)
