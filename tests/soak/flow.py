"""The sixth promise: a limit is never exceeded and never leaks, and each event of a bundle is accounted for.

A frozen worker's own starts and attempts aren't counted: see docs/flow-control.md.
"""

from collections import defaultdict
from datetime import timedelta
from itertools import combinations, pairwise

from tests.soak.tenants import maps, plans
from tests.soak.violations import PROMPT, SKEW, require
from tests.soak.world import BATCH, QUIET

ON_TIME = timedelta(milliseconds=51)
LIMITED = ("limited", "paced")
OF_ONE_SLOT = {"queue", "chat-queue", "edited", "edited-runs", "edited-parent", "session", maps.SLOT}
OF_ONE_SLOT |= {"confined-queue", "confined-slots", "scheduled-keyed", "scheduled-slots"}
BUNDLING = ("batch", "debounce")


class FlowChecker:
    def __init__(self, checker):
        self.checker, self.notes, self.runs = checker, checker.notes, checker.runs
        self.limits = checker.scenario.limits
        self.skew = SKEW if checker.world.cloud.faults_injected["clock_skew"] else timedelta()
        self.has_late_writes = checker.world.cloud.faults_injected["late_write"]
        self.history = defaultdict(list)
        for commit in self.notes.commits:
            if commit.new.get("kind") == "run":
                self.history[commit.new["id"]].append(commit)
        self.bodies = [call for call in self.notes.bodies if not call.was_frozen and self.is_a_start(call)]
        self.attempts = [call for call in self.notes.limited_attempts if not call.was_frozen]

    def check(self):
        self.runs_keep_to_their_slots()
        self.attempts_keep_to_their_slots()
        self.rates_hold()
        self.a_queue_goes_in_order()
        self.the_newer_is_skipped()
        self.nothing_leaks()
        self.a_free_slot_is_handed_on()
        self.each_event_is_in_one_batch()
        self.a_debounce_runs_the_newest()

    def run_at(self, run_id, turn):
        return [commit.new for commit in self.history[run_id] if commit.turn <= turn][-1]

    def is_a_start(self, call):
        """Rather than a check or a dry replay, which does nothing."""
        run = self.run_at(call.run, call.turn)
        return call.may_work and not {"stopping", "ended"} & run.keys()

    def holding(self, workflows):
        """For each run and retry, the turns from its start to its end. A start that left no record is void."""
        starts = {}
        for call in self.bodies:
            run = self.run_at(call.run, call.turn)
            if run["workflow"] in workflows:
                later = [commit for commit in self.history[call.run] if commit.turn > call.turn]
                is_kept = self.was_suspended(later)
                ends = (
                    c.turn for c in later if "ended" in c.new or not (is_kept or c.new.get("lease") == run["lease"])
                )
                starts[call.run, call.turn] = (call.turn, next(ends, float("inf")))
        return starts

    def was_suspended(self, later):
        """Whether the worker that had the run then went on to suspend it."""
        released = next((commit.new for commit in later if "lease" not in commit.new), {})
        return released.get("status") == "waiting" and "stall_reason" not in released

    def runs_keep_to_their_slots(self):
        for workflows, slots in ((LIMITED, self.limits.run_slots), (["queue"], 1)):
            spans = self.holding(workflows)
            for start, _ in spans.values():
                at_once = {run for (run, _), (began, ended) in spans.items() if began <= start < ended}
                require(len(at_once) <= slots, "a limit is never exceeded", workflows, at_once)

    def attempts_keep_to_their_slots(self):
        attempts = [call for call in self.attempts if call.has_slot]
        for attempt in attempts:
            at_once = [other.run for other in attempts if other.turn <= attempt.turn < other.ended_in_turn]
            require(len(at_once) <= self.limits.step_slots, "a limit is never exceeded", "steps", at_once)

    def rates_hold(self):
        firsts = {}
        for call in self.bodies:
            run = self.run_at(call.run, call.turn)
            if run["workflow"] == "paced" and "first" not in run and not self.has_steps_of_a_frozen_worker(call):
                firsts.setdefault((call.run, run.get("epoch")), call)
        for calls in (firsts.values(), [call for call in self.attempts if call.is_paced]):
            for (i, early), (j, late) in combinations(enumerate(sorted(call.at for call in calls)), 2):
                least = (j - i + 1 - self.limits.burst) * timedelta(seconds=self.limits.interval)
                require(late - early >= least - ON_TIME - self.skew, "a limit is never exceeded", "rate", early, late)

    def has_steps_of_a_frozen_worker(self, call):
        """Then that worker's was the run's start."""
        return any(each.run == call.run and each.was_frozen and each.turn < call.turn for each in self.notes.bodies)

    def a_queue_goes_in_order(self):
        first_starts = {}
        for call in self.notes.bodies:
            run = self.run_at(call.run, call.turn)
            if self.is_a_start(call) and run["workflow"] == "queue" and not {"first", "epoch"} & run.keys():
                first_starts.setdefault(call.run, call.turn)
        for earlier, later in combinations(first_starts, 2):
            was_older = later[:16] < earlier[:16] and self.history[later][0].turn < self.history[earlier][0].turn
            require(not was_older, "the oldest goes first", later, earlier)

    def the_newer_is_skipped(self):
        keyed = [run for run in self.runs.values() if run.workflow == "skip"]
        for run in (run for run in keyed if run.status == "skipped"):
            came_first = [other for other in keyed if self.may_count_as_earlier(other, run)]
            require(any(other.status != "skipped" for other in came_first), "the oldest goes first", run.id)

    def may_count_as_earlier(self, other, run):
        """It may by its id, or if it was stored before the transaction that created `run` had ended."""
        creation = self.history[other.id][0]
        was_at_once = any(f"r#{run.id}" in key and "lock#" in key for key in creation.still_open)
        return other.id < run.id or creation.turn < self.history[run.id][0].turn or was_at_once

    def capacity(self, header):
        varying = {"runs": self.limits.run_slots, "steps": self.limits.step_slots}
        return 1 if header["name"] in OF_ONE_SLOT else varying[header["name"]]

    def nothing_leaks(self):
        promise, checker, lines = "a limit never leaks", self.checker, defaultdict(list)
        require(not checker.items("arrival") + checker.items("entry"), promise, "an arrival or an entry is left")
        for ticket in checker.items("ticket"):
            lines[ticket["pk"]].append(ticket)
        for partition, tickets in lines.items():
            header = checker.table.get(f"{partition}|a")
            holders = [self.runs.get(ticket["run"]) for ticket in tickets if ticket["sk"].startswith("h#")]
            have_all_ended = all("ended" in self.history[ticket["run"]][-1].new for ticket in tickets)
            if (len(holders) == len(tickets) or have_all_ended) and self.has_late_writes:
                continue  # One may have put a ticket back. It holds nothing up, or the line would have been audited.
            require(header and header["name"] in ("runs", "queue"), promise, tickets)
            require(all(run.status == "waiting" and run.steps for run in holders), promise, tickets)
            require(len(holders) == len(tickets) or len(holders) == self.capacity(header), promise, tickets)
        for run in self.runs.values():
            if any(wait.kind in ("limit", "key") for wait in run.waiting_on):
                has_a_ticket = any(each["run"] == run.id and each["sk"][0] == "w" for each in checker.items("ticket"))
                require(has_a_ticket, "whatever is held back runs in the end", run.id)

    def a_free_slot_is_handed_on(self):
        headers = {c.new["pk"]: c.new for c in self.notes.commits if c.new.get("line_kind") in ("slots", "key")}
        headers = {pk: header for pk, header in headers.items() if header["name"] not in plans.DECLARED}
        tickets, idle_since = defaultdict(set), {}
        for commit in self.notes.commits if self.checker.is_prompt else ():
            item = commit.new or commit.old
            if item.get("kind") == "ticket" and (line := item["pk"]) in headers:
                waited = commit.at - idle_since.get(line, commit.at)
                require(waited <= PROMPT, "a limit never leaks", line, "was left to its audit")
                (tickets[line].add if commit.new else tickets[line].discard)(item["sk"])
                held = sum(each.startswith("h#") for each in tickets[line])
                idle_since.pop(line, None)
                if held < min(len(tickets[line]), self.capacity(headers[line])):
                    idle_since[line] = commit.at

    def bundles(self, workflow):
        """By key, its events and what each of its runs was given."""
        found = defaultdict(lambda: ([], []))
        for event in sorted(self.checker.events.values(), key=lambda event: event.id):
            if event.name == workflow and not self.was_lost_with_the_stream(event):
                found[event.payload["key"]][0].append(event)
        for run in sorted(self.runs.values(), key=lambda run: run.id):
            if run.workflow == workflow and run.status == "completed":
                given = run.input if isinstance(run.input, list) else [run.input]
                require(run.output == [event.id for event in given], "all replays see the same results", run.id)
                found[given[0].payload["key"]][1].append((self.closed_in_turn(run), run.output))
        return [(events, [ids for _, ids in sorted(given)]) for events, given in found.values()]

    def was_lost_with_the_stream(self, event):
        """A trigger that the emitter's code doesn't know needs the stream, as the fourth promise says."""
        needed_it = event.payload["uid"] in self.notes.unknown_to_the_emitter
        is_bundled = "bundled" in self.checker.table[f"event#{event.id}|event"]
        return needed_it and not is_bundled and self.checker.world.cloud.faults_injected["lost_record"]

    def closed_in_turn(self, run):
        return max(c.turn for c in self.notes.commits if c.new.get("pk") == f"run#{run.id}" and c.new["sk"] == "input")

    def each_event_is_in_one_batch(self):
        promise = "each event is in exactly one batch"
        for events, batches in self.bundles("batch"):
            require(sorted(id for batch in batches for id in batch) == [each.id for each in events], promise, batches)
            require(all(batch == sorted(batch) and len(batch) <= BATCH for batch in batches), promise, batches)

    def a_debounce_runs_the_newest(self):
        promise = "a debounce runs the newest event"
        for events, given in self.bundles("debounce"):
            ran = [id for (id,) in given]
            require(ran == sorted(set(ran)) and ran[-1:] == [events[-1].id], promise, ran)
            for event, following in pairwise(events):
                was_quiet = following.emitted_at - event.emitted_at >= QUIET
                entry = self.entered_in_turn(event)
                was_late = any(self.entered_in_turn(each) < entry for each in events if each.id > event.id)
                require(event.id in ran or not was_quiet or was_late, promise, event.id, "was passed over")

    def entered_in_turn(self, event):
        return next(commit.turn for commit in self.notes.commits if commit.new.get("sk") == f"e#{event.id}")
