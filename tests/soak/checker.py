"""The promises, checked from outside the engine: by its public results, and by what reached the table."""

import json
import math
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from itertools import combinations, pairwise

from tests.soak.edits.checks import EditChecker
from tests.soak.flow import BUNDLING, FlowChecker
from tests.soak.interpreter import accepted
from tests.soak.records import is_its_own
from tests.soak.streams.checks import StreamChecker
from tests.soak.tenants.plan_checks import PlanChecker
from tests.soak.violations import PROMPT, SKEW, require
from tests.soak.world import TIMEOUT

MAX_DEATHS = 3
MAX_STALLS = 8


def matches(spec, event):
    wanted = (spec["match"] or {}).items()
    if event.name not in spec["names"] or any(event.payload[field] != value for field, value in wanted):
        return False
    return not spec["predicate"] or accepted(event.payload)


class Checker:
    def __init__(self, world, scenario, requests):
        self.world, self.notes, self.scenario, self.requests = world, world.notes, scenario, requests
        app = world.app
        self.is_prompt = scenario.is_prompt and not world.cloud._simulator.failed_invocations
        self.table = {(c.new or c.old)["pk"] + "|" + (c.new or c.old)["sk"]: c.new for c in self.notes.commits}
        self.born = {f"{c.new['pk']}|{c.new['sk']}": c for c in reversed(self.notes.commits) if c.new and not c.old}
        self.runs = {run.id: run for run in app.runs.list() if not is_its_own(run.workflow)}
        names = {item["name"] for item in self.items("event") if not is_its_own(item["name"])}
        self.events = {
            event.id: event for name in sorted(names) for event in app.events.list(name) if event.payload != "erased"
        }
        self.steps = {(run.id, step.branch, step.name): step for run in self.runs.values() for step in run.steps}
        self.predecessors = {run.continued_as: run for run in self.runs.values() if run.continued_as}

    def chain_to(self, run):
        """The run and those that it has succeeded, the first first."""
        return [*self.chain_to(self.predecessors[run.id]), run] if run.id in self.predecessors else [run]

    def window_start(self, run):
        first = self.chain_to(run)[0]
        if first.parent_id is None:
            return first.created_at
        opens = datetime.fromtimestamp(0, UTC) + timedelta(
            milliseconds=int(self.table[f"run#{first.id}|run"]["window_from"][:12], 16)
        )
        in_bounds = self.window_start(self.runs[first.parent_id]) <= opens <= first.created_at + SKEW
        require(in_bounds, "a child's window opens at what last woke its parent", first.id)
        return opens

    def items(self, kind):
        return [item for item in self.table.values() if item.get("kind") == kind]

    def committed(self, event):
        return self.born[f"event#{event.id}|event"]

    def check(self):
        self.events_have_their_consequences()
        for where, reached in self.notes.waits.items():
            self.wait_is_right(where, reached)
        self.recorded_steps_stay_done()
        self.questions_get_their_first_answer()
        self.stopped_runs_are_undone()
        self.losers_leave_nothing()
        self.runs_end_as_they_should()
        self.one_live_run_a_key()
        self.machine_has_no_gaps()
        self.nothing_outlives_its_run()
        self.cost_follows_the_work()
        FlowChecker(self).check()
        if self.world.plans:
            PlanChecker(self).check()
        if self.world.maps:
            self.world.maps.check()
        if self.world.edits:
            EditChecker(self).check()
        self.world.records.check(self)
        self.world.chats.check()
        self.world.people.check()
        self.world.sessions.check()
        if self.world.keys:
            self.world.keys.check()
        if self.world.schedules:
            self.world.schedules.check(self.is_prompt)
        StreamChecker(self.world.streams).check()

    def events_have_their_consequences(self):
        promise = "no event without its consequences"
        stored = sum(not (is_its_own(item["name"]) or "gone" in item) for item in self.items("event"))
        require(len(self.events) == stored, promise, "an event is missing from its log")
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

    def events_had(self, reached):
        """Those that must not come again, and those that need not."""
        had, seen_by_tasks = {each for each in reached.had if " " not in each}, set()
        for how, run_id, label in (each.split() for each in reached.had - had):
            steps = [step for step in self.runs[run_id].steps if f"{step.branch}.".startswith(f"{label}.")]
            got = {at: step.result.id for at, step in enumerate(steps) if step.kind == "wait_for_event" and step.result}
            effects = [
                at for at, step in enumerate(steps) if step.attempts or step.child_id or step.status == "uncertain"
            ]
            if how == "cancelled":
                seen_by_tasks.update(got.values())
                got = {at: event for at, event in got.items() if steps[at].branch == label}
                effects = [at for at in effects if steps[at].branch == label]
            had.update(event for at, event in got.items() if at < max(effects, default=0))
        return had, had | seen_by_tasks

    def wait_is_right(self, where, reached):
        step, run, spec = self.steps.get(where), self.runs[where[0]], reached.spec
        if step is None:
            was_dropped = reached.may_be_dropped or run.status in ("cancelled", "failed")
            require(was_dropped, "every run finishes", where, "was reached and never recorded")
            return
        if step.status == "cancelled" and reached.may_be_dropped:
            return
        had, may_have_had = self.events_had(reached)
        start = reached.since or self.window_start(run)
        deadline = None if spec["timeout"] is None else step.started_at + timedelta(seconds=spec["timeout"])
        due = [
            event
            for event in self.events.values()
            if matches(spec, event) and event.id not in may_have_had and event.emitted_at > start
            if deadline is None or self.committed(event).at < deadline - SKEW
        ]
        got = step.result
        if step.status != "completed":
            require(run.status != "waiting" or (not due and deadline is None), "no lost wake-up", where, due)
        elif got is None:
            require(not due, "no false timeout", where, due)
            require(step.finished_at >= deadline, "no false timeout", where, "ended early")
        else:
            in_window = start <= got.emitted_at <= (deadline or got.emitted_at)
            require(matches(spec, got) and in_window, "a wait gets only its own events", where, got)
            require(got.id not in had, "an event is received once", where, got)
            skipped = [
                event
                for event in due
                if event.payload["producer"] == got.payload["producer"]
                and event.payload["number"] < got.payload["number"]
                # An emit that was given up on may land after its producer's next one.
                if event.payload["uid"] not in self.notes.began or self.notes.receipts.get(event.payload["uid"])
            ]
            require(not skipped, "one producer's events come in order", where, got, skipped)
        was_held_until_a_retry = reached.may_be_dropped and run.id in self.world.mended
        if self.is_prompt and step.status == "completed" and not was_held_until_a_retry:
            could_end = max(step.started_at, self.committed(got).at if got else deadline)
            require(
                self.notes.resumed.get(where, step.finished_at) <= could_end + PROMPT,
                "no lost wake-up",
                where,
                "was left to its watchdog",
            )

    def stops(self):
        """List the turns from which and until which each run was stopped. Only a retry of its failure ends a stop."""
        stops = defaultdict(list)
        for commit in self.notes.commits:
            if commit.new.get("kind") != "run":
                continue
            spans = stops[commit.new["id"]]
            is_stopped = bool(spans) and spans[-1][1] == math.inf
            was_retried = commit.old.get("status") == "failed" and commit.new.get("epoch") != commit.old.get("epoch")
            if "stopping" in commit.new or commit.new["status"] == "cancelled":
                if not is_stopped:
                    spans.append([commit.turn, math.inf])
            elif is_stopped and was_retried:
                spans[-1][1] = commit.turn
        return stops

    def recorded_steps_stay_done(self):
        promise = "a recorded step never runs again"
        for where, values in self.notes.seen.items():
            require(len(values) == 1, "all replays see the same results", where, values)
        recorded = {}
        for commit in self.notes.commits:
            is_a_checked_step = commit.old.get("kind") == "step" and commit.old["run"] in self.runs
            if is_a_checked_step and commit.old.get("status") == "completed":
                changed = {name for name in commit.old | commit.new if commit.old.get(name) != commit.new.get(name)}
                require(
                    commit.old["method"] == "all" or changed == {"order", "revision"},
                    "all replays see the same results",
                    commit.old["sk"],
                    "was rewritten",
                )
            if commit.new.get("method") == "run" and commit.new.get("status") == "completed":
                recorded[commit.new["run"], commit.new["result"]] = commit.turn
        stops = self.stops()
        for where, times in Counter((e.run, e.branch, e.name) for e in self.notes.executions).items():
            require(times == 1 or "at_most_once" not in self.notes.runs[where], promise, where, "ran more than once")
        keys = [key for where, (key, *_) in self.notes.seen.items() if where[3:] == ("key",)]
        require(len(keys) == len(set(keys)), "each step has a key of its own")
        for execution in self.notes.executions:
            where = (execution.run, execution.branch, execution.name)
            step = self.steps.get(where)
            if step and step.status == "completed":
                require(execution.invoked_in_turn < recorded[execution.run, str(step.result)], promise, where)
                require(
                    self.notes.seen.get(where, {repr(step.result)}) == {repr(step.result)}, promise, where, "differs"
                )
            for stopped, retried in stops[execution.run]:
                is_outside = execution.invoked_in_turn <= stopped or execution.began_in_turn > retried
                require(is_outside, "a cancelled run starts no step", where)
        emits = Counter(event.payload.get("producer") for event in self.events.values())
        recorded_emits = Counter(
            f"{run}:{branch}"
            for (run, branch, _), step in self.steps.items()
            if (step.kind, step.status) == ("emit", "completed")
        )
        require(
            all(emits[each] == recorded_emits[each] for each in emits | recorded_emits if each and ":" in each),
            promise,
            "emit",
        )
        invoked = Counter(
            self.chain_to(self.runs[step.child_id])[0].id for step in self.steps.values() if step.child_id
        )
        # A retry starts anew a child that `fail_fast` had cancelled.
        given_up = {
            c.new["child"] for c in self.notes.commits if c.new.get("status") == "cancelled" and "child" in c.new
        }
        invoked.update(
            {self.chain_to(self.runs[child])[0].id for child in given_up & self.runs.keys()} - invoked.keys()
        )
        children = Counter(run.id for run in self.runs.values() if run.parent_id and run.id not in self.predecessors)
        require(children == invoked, promise, "invoke")

    def questions_get_their_first_answer(self):
        promise = "a question has one answer"
        for where, spec in self.notes.asked.items():
            accepted_at, step = self.notes.answers[where], self.steps.get(where)
            require(len(accepted_at) <= 1, promise, where, accepted_at)
            if step is None or step.status not in ("completed", "failed"):
                continue
            got = step.error.cause_message if step.error and step.error.code == "step_failed" else step.result
            limit = step.started_at + timedelta(seconds=min(spec["timeout"], spec["heartbeat"] or 1e9))
            if got is None:
                require(all(at >= limit - SKEW for at in accepted_at.values()), "no false timeout", where)
                require(step.finished_at >= limit, "no false timeout", where, "ended early")
            else:
                require(accepted_at.keys() == {got}, promise, where, got)
            latest = step.started_at + timedelta(seconds=spec["timeout"])
            could_end = max(step.started_at, min([latest, *accepted_at.values()]))
            if self.is_prompt and where[0] not in self.world.mended:
                require(step.finished_at <= could_end + PROMPT, "no lost wake-up", where, "was left to its watchdog")

    def stopped_runs_are_undone(self):
        promise = "each completed step is undone"
        for run in self.runs.values():
            mine = {where: step for where, step in self.steps.items() if where[0] == run.id}
            undoable = {
                w: s for w, s in mine.items() if s.status == "completed" and "undo" in self.notes.runs.get(w, ())
            }
            was_stopped = run.status in ("failed", "cancelled") and run.error.code != "stalled"
            due = undoable if was_stopped else {}
            recorded = (step for step in self.items("step") if step["run"] == run.id and step.get("can_undo"))
            killed = {int(step["result"]) for step in recorded if self.undo_was_killed(step)}
            undone = list(dict.fromkeys(each for each in self.notes.undone if each[0][0] == run.id))
            must, may = (
                {(where, step.result) for where, step in due.items() if step.result not in excused}
                for excused in (killed, ())
            )
            require(must <= set(undone) <= may, promise, run.id, undone)
            statuses = Counter(step.status for step in run.steps if step.kind == "undo")
            require(statuses == Counter(completed=len(must), failed=len(killed)), promise, run.id, statuses)
            for (later, _), (earlier, _) in combinations(undone, 2):
                require(later[1] != earlier[1] or later[2] > earlier[2], promise, "the last first", later, earlier)
            for execution in self.notes.executions if was_stopped else ():
                where = (execution.run, execution.branch, execution.name)
                if where[0] == run.id and "undo" in self.notes.runs[where]:
                    require(mine[where].status != "running", promise, where, "is neither undone nor uncertain")
        ends = {
            c.new["id"]: c.turn
            for c in self.notes.commits
            if c.new.get("kind") == "run" and "ended" in c.new and "ended" not in c.old
        }
        for commit in self.notes.commits:
            step, run = commit.new, self.runs.get(commit.new.get("run"))
            is_held_to_it = step.get("method") == "undo" or (step.get("method") == "run" and self.is_prompt)
            if is_held_to_it and run and run.status == "cancelled":
                require(commit.turn < ends[run.id], "a run's end comes after its last step", run.id, step["sk"])

    def losers_leave_nothing(self):
        promise = "a loser leaves nothing"
        decided = {}
        for commit in self.notes.commits:
            if commit.new.get("method") == "race" and "winner" in commit.new:
                decided.setdefault((commit.new["run"], commit.new["sk"]), commit)
            elif (commit.old.get("method") == "race" and commit.old.get("status") == "failed") or (
                commit.old.get("method") == "race" and not self.is_in_use(commit.old, commit.turn)
            ):  # It is being retried.
                decided.pop((commit.old["run"], commit.old["sk"]), None)
        for (run_id, position), commit in decided.items():
            race = self.table[f"run#{run_id}|{position}"]
            require(race["winner"] == commit.new["winner"], "a race has one winner", run_id, position)
            # A worker that has lost its lease may yet record a step, which nothing will wait for.
            for step in self.items("step") if race.get("status") == "completed" and self.is_prompt else ():
                if step["run"] == run_id and step["sk"].startswith(f"{position}."):
                    require(step.get("status") in ("completed", "failed", "cancelled"), promise, run_id, step["sk"])

    def is_in_use(self, step, turn):
        """A repair copies records to the next edition before its run has that, and may copy them anew."""
        runs = (each.new for each in self.notes.commits if each.turn <= turn and each.new.get("id") == step["run"])
        return int(step.get("edition", 0)) <= max(int(run.get("edition", 0)) for run in runs)

    def runs_end_as_they_should(self):
        promise = "every run finishes"
        stops = [event for event in self.events.values() if event.name == "stop"]
        were_stopping = {commit.new["id"] for commit in self.notes.commits if "stopping" in commit.new}
        for run in self.runs.values():
            parent = self.runs.get(run.parent_id)
            chain = self.chain_to(run)
            began = chain[0].created_at
            require((run.finished_at is None) == (run.status == "waiting"), promise, run.id, "is still", run.status)
            if run.workflow == "timed" and run.status != "failed":
                require(
                    run.finished_at
                    and (run.status == "cancelled" or run.finished_at <= began + TIMEOUT + timedelta(minutes=10)),
                    promise,
                    run.id,
                    "outlasted its timeout",
                )
            if run.status == "failed" and run.error.code == "timed_out":
                require(run.workflow == "timed" and run.finished_at >= began + TIMEOUT - SKEW, promise, run.id)
            elif run.status == "failed" and run.error.code == "worker_died":
                require(
                    self.deaths_of(run) >= MAX_DEATHS,
                    "no step fails because of the store",
                    run.id,
                    "is blamed too soon",
                )
            elif run.status == "failed" and run.error.code == "stalled":
                deaths = self.deaths_in(run.id, blamed=()) + 1  # The last is in its end.
                require(deaths >= MAX_STALLS, "no step fails because of the store", run.id, "stalled too soon")
            elif run.status == "failed":
                require(run.error.cause_message == "boom", "no step fails because of the store", run.id, run.error)
            elif run.status == "cancelled":
                stopped = run.workflow == "stoppable" and any(stop.emitted_at >= began for stop in stops)
                by_parent = parent and (
                    parent.status == "cancelled" or parent.id in were_stopping or "no longer waits" in run.error.message
                )
                was_asked = any(each.id in self.notes.cancel_asked for each in chain)
                require(
                    stopped or by_parent or was_asked or run.workflow == "replace",
                    promise,
                    run.id,
                )
            elif run.status == "skipped":
                is_by_an_option = run.workflow in ("skip", *BUNDLING)
                require(is_by_an_option or not accepted(run.input.payload), promise, run.id, "was skipped")
            elif run.status == "completed":
                require(
                    run.workflow != "picky" or accepted(chain[0].input.payload), promise, run.id, "should be skipped"
                )
            else:
                require(run.status == "waiting" and run.waiting_on, promise, run.id, "is", run.status, "on nothing")
                for wait in run.waiting_on:
                    on_live_child = wait.kind == "child" and self.runs[wait.source].status == "waiting"
                    is_in_line = wait.kind in ("limit", "key")  # The sixth promise's checker says if it should be.
                    is_endless = (wait.kind, wait.deadline) == ("event", None)
                    require(on_live_child or is_in_line or is_endless, promise, run.id, wait)
                require(
                    not parent or parent.status == "waiting",
                    promise,
                    run.id,
                    "outlived its parent",
                )
                if run.workflow == "stoppable":
                    require(all(stop.emitted_at <= began for stop in stops), "no lost wake-up", run.id, "cancel_on")

    def undo_was_killed(self, step):
        """Whether this step's undo failed because it kept losing its own workers."""
        own, taken_back = (
            f"y.{each}{step['position'].replace('.', '-')}.0001" for each in ("", f"x{step.get('edition', 0)}-")
        )
        records = (each for each in self.items("step") if each["run"] == step["run"])
        undos = [
            each
            for each in records
            if each["position"] == taken_back
            or (each["position"] == own and each.get("edition") == step.get("edition"))
        ]
        undo = undos[-1] if undos else {}
        was_blamed = undo.get("status") == "failed" and json.loads(undo["error"])["code"] == "worker_died"
        is_fair = not was_blamed or self.deaths_in(step["run"], {undo["sk"]}) >= MAX_DEATHS
        require(is_fair, "each completed step is undone", step["run"], "an undo is blamed too soon")
        return was_blamed

    def deaths_of(self, run):
        """Those of the step that it failed in."""
        steps = (commit.new for commit in self.notes.commits if commit.new.get("run") == run.id)
        # By its position, since steps in other branches have the same name.
        blamed = {
            step["sk"] for step in steps if step.get("method") == "run" and "worker_died" in step.get("error", "")
        }
        return self.deaths_in(run.id, blamed)

    def deaths_in(self, run_id, blamed):
        """The most workers in a row that were lost on a run while those steps finished no attempt."""
        most = in_a_row = 0
        for commit in self.notes.commits:
            if commit.new.get("run") == run_id and commit.new["sk"] in blamed:
                in_a_row *= commit.new.get("attempts") == commit.old.get("attempts")
            elif commit.new.get("id") == run_id and int(commit.new.get("deaths", 0)) > int(commit.old.get("deaths", 0)):
                in_a_row += 1
            most = max(most, in_a_row)
        return min(most, self.workers_killed)

    @property
    def workers_killed(self):
        faults = self.world.cloud.faults_injected
        return sum(faults[fault] for fault in ("crash_before", "crash_after", "freeze", "late_write"))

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
        by_steps = {
            step.result.event_id for step in self.steps.values() if (step.kind, step.status) == ("send", "completed")
        }
        require(
            ids == by_steps | {transition.event_id for transition in self.notes.sent}, promise, "one was made twice"
        )

    def nothing_outlives_its_run(self):
        promise = "no waiter or due entry outlives its run"
        live = {item["id"] for item in self.items("run") if "ended" not in item}
        require(live <= self.runs.keys(), "every run finishes", "a fan-out, a timer or a job is still live")
        require(all(waiter["run"] in live for waiter in self.items("waiter")), promise)
        require(live == {item["id"] for item in self.items("run") if "due_at" in item}, promise)

    def cost_follows_the_work(self):
        promise = "cost follows the work"
        require(all(operation != "Scan" for operation, _ in self.requests), promise, "something scanned")
        erasures = sum(item["workflow"] == "crux.erasure" for item in self.items("run"))
        require(erasures or all("scan" not in operation for operation, _ in self.requests), promise, "a worker scanned")
        for _, (payload, waiters) in (request for request in self.requests if request[1]):
            for waiter in waiters:
                steps = f"s!{int(waiter['edition']['N']):04}#" if "edition" in waiter else "s#"
                step = self.born[f"run#{waiter['run']['S']}|{steps}{waiter['position']['S']}"].new
                sources = json.loads(step["sources"])
                conditions = next(each for name, each in sources if name == waiter["name"]["S"])
                matched = all(payload[path[0]] == json.loads(value) for path, value in conditions)
                require(matched, promise, "an emit read a waiter that it doesn't match")
