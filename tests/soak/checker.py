"""The five promises, checked from outside the engine: by its public results, and by what reached the table."""

import json
from collections import Counter, defaultdict
from datetime import timedelta
from itertools import pairwise

from tests.soak.world import accepted

# Two hosts, each of which may stay two seconds off after correcting its clock.
SKEW = timedelta(seconds=5)
PROMPT = timedelta(minutes=5)


class ViolationError(AssertionError):
    pass


def require(condition, promise, *details):
    if not condition:
        raise ViolationError(f"{promise}: {' '.join(map(str, details))}")


def matches(spec, event):
    wanted = (spec["match"] or {}).items()
    if event.name not in spec["names"] or any(event.payload[field] != value for field, value in wanted):
        return False
    return not spec["predicate"] or accepted(event.payload)


class Checker:
    def __init__(self, world, scenario, requests):
        self.world, self.notes, self.requests = world, world.notes, requests
        app = world.app
        self.is_prompt = scenario.is_prompt and not world.cloud._simulator.failed_invocations
        self.table = {(c.new or c.old)["pk"] + "|" + (c.new or c.old)["sk"]: c.new for c in self.notes.commits}
        self.born = {f"{c.new['pk']}|{c.new['sk']}": c for c in reversed(self.notes.commits) if c.new and not c.old}
        self.runs = {run.id: run for run in app.runs.list()}
        names = {item["name"] for item in self.items("event")}
        self.events = {event.id: event for name in sorted(names) for event in app.events.list(name)}
        self.steps = {(run.id, step.branch, step.name): step for run in self.runs.values() for step in run.steps}

    def items(self, kind):
        return [item for item in self.table.values() if item.get("kind") == kind]

    def committed(self, event):
        return self.born[f"event#{event.id}|event"]

    def check(self):
        self.events_have_their_consequences()
        for where, reached in self.notes.waits.items():
            self.wait_is_right(where, reached)
        self.recorded_steps_stay_done()
        self.runs_end_as_they_should()
        self.one_live_run_a_key()
        self.machine_has_no_gaps()
        self.nothing_outlives_its_run()
        self.cost_follows_the_work()

    def events_have_their_consequences(self):
        promise = "no event without its consequences"
        require(len(self.events) == len(self.items("event")), promise, "an event is missing from its log")
        by_uid = defaultdict(list)
        for event in self.events.values():
            by_uid[event.payload.get("uid")].append(event)
        by_uid.pop(None, None)
        for uid, (event, *repeats) in by_uid.items():
            require(not repeats, promise, uid, "was stored twice")
            turn = self.committed(event).turn
            if uid in self.notes.began:
                row = self.born.get(f"row|{uid}")
                require(row and row.turn == turn, promise, uid, "committed without its row")
                require(event.emitted_at >= self.notes.began[uid] - SKEW, promise, uid, "is stamped too early")
            require(event.emitted_at <= self.committed(event).at + SKEW, promise, uid, "is stamped too late")
            if event.name in ("on", "picky"):
                runs = [run for run in self.runs.values() if getattr(run.input, "id", None) == event.id]
                require([self.born[f"run#{run.id}|run"].turn for run in runs] == [turn], promise, uid, "lacks its run")
        require(all(key[4:] in by_uid for key in self.table if key.startswith("row|")), promise, "a row has no event")
        for uid, receipts in self.notes.receipts.items():
            require(
                [r.id for r in receipts] == [event.id for event in by_uid[uid]], promise, uid, "has a false receipt"
            )
        for uid, run_ids in self.notes.started.items():
            require(len(run_ids) == 1 and run_ids <= self.runs.keys(), promise, uid, "didn't start exactly one run")
        announced = {(e.payload["run_id"], e.name) for e in self.events.values() if e.name.startswith("crux.run.")}
        for run in self.runs.values():
            if run.status in ("failed", "cancelled"):
                require((run.id, f"crux.run.{run.status}") in announced, promise, run.id, "ended unannounced")

    def wait_is_right(self, where, reached):
        step, run, spec = self.steps.get(where), self.runs[where[0]], reached.spec
        if step is None:
            require(
                run.status in ("cancelled", "failed"), "every run finishes", where, "was reached and never recorded"
            )
            return
        deadline = None if spec["timeout"] is None else step.started_at + timedelta(seconds=spec["timeout"])
        due = [
            event
            for event in self.events.values()
            if matches(spec, event) and event.id not in reached.had and event.emitted_at > reached.start
            if deadline is None or self.committed(event).at < deadline - SKEW
        ]
        got = step.result
        if step.status != "completed":
            require(run.status != "waiting" or (not due and deadline is None), "no lost wake-up", where, due)
        elif got is None:
            require(not due, "no false timeout", where, due)
            require(step.finished_at >= deadline, "no false timeout", where, "ended early")
        else:
            in_window = reached.start <= got.emitted_at <= (deadline or got.emitted_at)
            require(matches(spec, got) and in_window, "a wait gets only its own events", where, got)
            require(got.id not in reached.had, "an event is received once", where, got)
            skipped = [
                event
                for event in due
                if event.payload["producer"] == got.payload["producer"]
                and event.payload["number"] < got.payload["number"]
                # An emit that was given up on may land after its producer's next one.
                if event.payload["uid"] not in self.notes.began or self.notes.receipts.get(event.payload["uid"])
            ]
            require(not skipped, "one producer's events come in order", where, got, skipped)
        if self.is_prompt and step.status == "completed":
            could_end = max(step.started_at, self.committed(got).at if got else deadline)
            require(
                self.notes.resumed.get(where, step.finished_at) <= could_end + PROMPT,
                "no lost wake-up",
                where,
                "was left to its watchdog",
            )

    def recorded_steps_stay_done(self):
        promise = "a recorded step never runs again"
        for where, values in self.notes.seen.items():
            require(len(values) == 1, "all replays see the same results", where, values)
        recorded = {}
        for commit in self.notes.commits:
            if commit.old.get("kind") == "step" and commit.old.get("status") == "completed":
                require(
                    commit.old["method"] == "all", "all replays see the same results", commit.old["sk"], "was rewritten"
                )
            if commit.new.get("method") == "run" and commit.new.get("status") == "completed":
                recorded[commit.new["run"], commit.new["result"]] = commit.turn
        ended = {
            c.new["id"]: c.turn
            for c in self.notes.commits
            if c.new.get("status") == "cancelled" and not c.old.get("ended")
        }
        for execution in self.notes.executions:
            where = (execution.run, execution.branch, execution.name)
            step = self.steps.get(where)
            if step and step.status == "completed":
                require(execution.invoked_in_turn < recorded[execution.run, str(step.result)], promise, where)
                require(
                    self.notes.seen.get(where, {repr(step.result)}) == {repr(step.result)}, promise, where, "differs"
                )
            require(execution.invoked_in_turn <= ended.get(execution.run, 1e9), "a cancelled run starts no step", where)
        emits = Counter(event.payload.get("producer") for event in self.events.values())
        recorded_emits = Counter(
            f"{run}:{branch}" for (run, branch, _), step in self.steps.items() if step.kind == "emit"
        )
        require(
            all(emits[each] == recorded_emits[each] for each in emits | recorded_emits if each and ":" in each),
            promise,
            "emit",
        )
        children = Counter(run.parent_id for run in self.runs.values() if run.parent_id)
        require(children == Counter(where[0] for where, step in self.steps.items() if step.child_id), promise, "invoke")

    def runs_end_as_they_should(self):
        promise = "every run finishes"
        stops = [event for event in self.events.values() if event.name == "stop"]
        for run in self.runs.values():
            parent = self.runs.get(run.parent_id)
            if run.status == "failed":
                require(run.error.cause_message == "boom", "no step fails because of the store", run.id, run.error)
            elif run.status == "cancelled":
                stopped = run.workflow == "stoppable" and any(stop.emitted_at >= run.created_at for stop in stops)
                by_parent = parent and parent.status == "cancelled"
                require(
                    stopped or by_parent or run.id in self.notes.cancel_asked or run.workflow == "replace",
                    promise,
                    run.id,
                )
            elif run.status == "skipped":
                require(run.workflow == "skip" or not accepted(run.input.payload), promise, run.id, "was skipped")
            elif run.status == "completed":
                require(run.workflow != "picky" or accepted(run.input.payload), promise, run.id, "should be skipped")
            else:
                require(run.status == "waiting" and run.waiting_on, promise, run.id, "is", run.status, "on nothing")
                for wait in run.waiting_on:
                    on_live_child = wait.kind == "child" and self.runs[wait.source].status == "waiting"
                    require(on_live_child or (wait.kind, wait.deadline) == ("event", None), promise, run.id, wait)
                require(not (parent and parent.status == "cancelled"), promise, run.id, "outlived its cancelled parent")
                if run.workflow == "stoppable":
                    require(
                        all(stop.emitted_at <= run.created_at for stop in stops), "no lost wake-up", run.id, "cancel_on"
                    )

    def one_live_run_a_key(self):
        holders = defaultdict(set)
        for commit in self.notes.commits:
            if commit.new.get("kind") == "run" and (lock := commit.new.get("lock")):
                (holders[lock].discard if "ended" in commit.new else holders[lock].add)(commit.new["id"])
                require(len(holders[lock]) <= 1, "one live run a key", holders[lock])

    def machine_has_no_gaps(self):
        promise = "a transition is an event"
        history = self.world.machine.history("1")[::-1]
        require(all(a.to_state == b.from_state for a, b in pairwise(history)), promise, "the history has a gap")
        ids = {transition.event_id for transition in history}
        require(ids == {id for id, event in self.events.items() if event.name.startswith("m.")}, promise)
        by_steps = {step.result.event_id for step in self.steps.values() if step.kind == "send"}
        require(
            ids == by_steps | {transition.event_id for transition in self.notes.sent}, promise, "one was made twice"
        )

    def nothing_outlives_its_run(self):
        promise = "no waiter or due entry outlives its run"
        live = {item["id"] for item in self.items("run") if "ended" not in item}
        require(live <= self.runs.keys(), "every run finishes", "a fan-out is still live")
        require(all(waiter["run"] in live for waiter in self.items("waiter")), promise)
        require(live == {item["id"] for item in self.items("run") if "due_at" in item}, promise)

    def cost_follows_the_work(self):
        promise = "cost follows the work"
        require(all(operation != "Scan" for operation, _ in self.requests), promise, "something scanned")
        for _, (payload, waiters) in (request for request in self.requests if request[1]):
            for waiter in waiters:
                sources = json.loads(self.table[f"run#{waiter['run']['S']}|s#{waiter['position']['S']}"]["sources"])
                conditions = next(each for name, each in sources if name == waiter["name"]["S"])
                matched = all(payload[path[0]] == json.loads(value) for path, value in conditions)
                require(matched, promise, "an emit read a waiter that it doesn't match")
