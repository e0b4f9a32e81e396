"""The part of the soak that has machines' timers, replays and erasures: its declarations, actions and checks.

Its workflows and events are its own, so the other checks never meet what has been erased.
"""

from collections import Counter
from datetime import timedelta
from itertools import pairwise

from crux_cloud import Batch, TransitionError
from tests.soak import chats, people
from tests.soak.edits import part as edits
from tests.soak.scenario import PEOPLE
from tests.soak.streams import part as streams
from tests.soak.tenants import keys, maps, middleware, plans, schedules
from tests.soak.violations import SKEW, require
from tests.support import traces_of

PREFIX = "people"
ERASED, OTHER = PEOPLE
REMIND, LOSE = timedelta(seconds=5), timedelta(seconds=30)
STATES = {
    "sent": {
        "on": {"SCAN": "sent", "REMIND": "sent", "LOSE": "lost", "DELIVER": "delivered"},
        "after": {REMIND: "REMIND", LOSE: "LOSE"},
    },
    "delivered": {"on": {"RETURN": "sent"}},
    "lost": {},
}


def is_its_own(name):
    return name.startswith(
        (
            PREFIX,
            "parcel.",
            chats.PREFIX,
            edits.PREFIX,
            people.PREFIX,
            plans.PREFIX,
            streams.PREFIX,
            middleware.PREFIX,
            keys.PREFIX,
            maps.PREFIX,
            schedules.PREFIX,
        )
    )


class Records:
    def __init__(self, app):
        self.app, self.cloud = app, None
        self.parcel = app.machine("parcel", initial="sent", states=STATES)
        self.created, self.jobs, self.heard = {}, [], Counter()
        self.has_erased = False
        child = app.workflow("people-child")(lambda step, text: text.upper())

        @app.workflow("people-profile", on="people.wrote")
        def profile(step, event):
            text = step.invoke("child", child, event.payload["who"] + event.payload["text"])
            step.emit("emit", "people.derived", text)
            step.sleep("nap", "10s")
            return event.id, text

        @app.workflow("people-collector")
        def collector(step, count):
            waits = (step.wait_for_event("next", "people.wrote", timeout="1h") for _ in range(count))
            return [step.run("greet", "hello {}".format, event.payload["who"]) for event in waits if event]

        app.workflow("people-mailing", on="people.wrote", batch=Batch(2, "20s"))(
            lambda step, events: [step.run("mail", list, [event.id, event.payload["who"]]) for event in events]
        )
        app.subscriber("people-audit", on="people.wrote")(lambda event: self.heard.update([event.id]))
        self.collector = collector

    def create(self, _action, uid):
        self.created.setdefault(id := uid.split("/")[0], self.cloud.now)
        self.parcel.create(id)

    def move(self, action, uid):
        try:
            self.parcel.send(uid.split("/")[0], action["event"], idempotency_key=uid)
        except TransitionError as refusal:
            assert refusal.code == "invalid_transition"

    def write(self, action, uid):
        self.app.emit("people.wrote", {"who": action["who"], "text": " " + "x" * action["size"]}, idempotency_key=uid)

    def collect(self, action, uid):
        self.collector.trigger(action["count"], idempotency_key=uid)

    def replay(self, action, _uid):
        self.jobs.append(
            self.app.events.replay(
                "people.wrote", to=f"people-{action['to']}", since=self.cloud.now - timedelta(days=1)
            )
        )

    def erase(self, action, _uid):
        self.has_erased = True
        self.jobs.append(self.app.erase("people.*", match={"who": ERASED}, cancel=action["cancel"]))

    def erase_again(self):
        if self.has_erased:
            self.last_erasure = self.app.erase("people.*", match={"who": ERASED})

    def check(self, checker):
        for id in self.created:
            self.timers_fire_once_and_on_time(id)
        require(
            all(self.app.runs.get(job.id).status == "completed" for job in self.jobs), "every run finishes", "a job"
        )
        if self.has_erased:
            self.the_erased_leave_no_trace(checker)
        elif self.jobs:
            self.a_replay_gives_each_event_once(checker)

    def timers_fire_once_and_on_time(self, id):
        promise, history = "a timer fires once, and only in the stay that set it", self.parcel.history(id)[::-1]
        require(all(a.to_state == b.from_state for a, b in pairwise(history)), promise, id, "has a gap")
        require(self.parcel.state(id) != "sent", promise, id, "is still waiting")
        entered, is_reminded = self.created[id] - SKEW, False
        for transition in history:
            if transition.event in ("REMIND", "LOSE"):
                is_due = transition.at >= entered + (REMIND if transition.event == "REMIND" else LOSE) - SKEW
                require(is_due and is_reminded == (transition.event == "LOSE"), promise, id, transition)
            is_reminded = transition.event == "REMIND"
            entered = entered if is_reminded else transition.at

    def a_replay_gives_each_event_once(self, checker):
        promise, (job,) = "a replay gives each event once", self.jobs
        events, given = [event.id for event in self.app.events.list("people.wrote")], Counter()
        for run in self.app.runs.list(job.input["to"], "completed"):
            given.update([id for id, _ in run.output] if job.input["to"] == "people-mailing" else run.output[:1])
        for run in self.app.runs.list(job.input["to"], "failed"):
            if run.error.code == "worker_died":  # It was given its events, and keeps them for a retry.
                given.update(event.id for event in (run.input if isinstance(run.input, list) else [run.input]))
        deliveries = Counter(run.input["event"] for run in self.app.runs.list("crux.delivery"))
        again = deliveries if job.input["to"] == "people-audit" else given - Counter(events)
        require(set(again.values()) <= {1} and all(id < job.id for id in again), promise, again)
        stored_before = [
            id
            for id in events
            if id < job.id and checker.born[f"event#{id}|event"].turn < checker.born[f"run#{job.id}|run"].turn
        ]
        # An event that was still waiting for its batch has only the one place there.
        is_one_each = again.keys() >= set(stored_before) or job.input["to"] == "people-mailing"
        require(is_one_each and given.keys() | self.heard.keys() >= set(stored_before), promise, again, stored_before)

    def the_erased_leave_no_trace(self, checker):
        promise = "an erasure leaves no trace, and touches no one else's data"
        require(self.app.runs.wait(self.last_erasure.id)["live"] == 0, promise, "a run is still live")
        require(not (traces := traces_of(self.cloud, ERASED)), promise, traces)
        written = [c.new for c in checker.born.values() if c.new.get("name") == "people.wrote" and "receipt" in c.new]
        kept = [event.id for event in self.app.events.list("people.wrote", match={"who": OTHER})]
        of_the_other = sum(action.get("who") == OTHER for actions in checker.scenario.producers for action in actions)
        profiles = [run.output for run in self.app.runs.list("people-profile") if run.input.id in kept]
        require(len(kept) == len(profiles) == of_the_other <= len(written), promise, kept)
        require(all(OTHER.upper() in text for _, text in profiles), promise, profiles)
