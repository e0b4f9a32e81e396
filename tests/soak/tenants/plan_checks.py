"""Each start keeps to the limit then in force, a raise is acted on, and each ticket has its run's priority."""

from collections import defaultdict
from datetime import timedelta
from itertools import combinations

from crux_cloud._store import WaitQueue
from tests.soak.flow import ON_TIME, FlowChecker
from tests.soak.tenants.plans import DECLARED, OF_RUNS, OF_STEPS
from tests.soak.violations import PROMPT, SKEW, require

TAKES_EFFECT_IN = timedelta(seconds=1)
"""`set` and `reset` return no sooner than this after their write."""
SECONDS_APART = {None: 0, "10/s": 0.1, "2/s": 0.5, "1/2s": 2, "1/20s": 20}
EXCEEDED = "a limit is never exceeded"
QUEUES = {
    f"line#{WaitQueue.of(kind, limit, tenant).id}": (kind, limit, tenant)
    for kind in ("slots", "rate")
    for limit in DECLARED
    for tenant in "ab"
}


class PlanChecker(FlowChecker):
    def __init__(self, checker):
        super().__init__(checker)
        self.plans = checker.world.plans
        self.tenants = {call.run: tenant for tenant, call in self.plans.bodies}
        self.bodies = [call for _, call in self.plans.bodies if not call.was_frozen and self.is_a_start(call)]
        self.changes = [commit for commit in self.notes.commits if (commit.new or commit.old).get("kind") == "override"]

    def check(self):
        self.runs_keep_to_the_limit_in_force()
        self.attempts_keep_to_the_limit_in_force()
        self.a_raise_is_acted_on()
        self.tickets_have_their_runs_priority()

    def in_force(self, limit, tenant, since, until):
        """All the settings that the tenant has had between these times."""
        ids = [WaitQueue.of("slots", limit, key).id for key in ("", tenant)]
        overrides, found = {}, [DECLARED[limit]]
        for commit in (commit for commit in self.changes if commit.at <= until):
            overrides[(commit.new or commit.old)["id"]] = commit.new
            settings = dict(DECLARED[limit])
            for override in (overrides.get(id_, {}) for id_ in ids):
                settings |= {name: override[name] for name in settings if name in override}
            found = [settings] if commit.at < since else [*found, settings]
        return found

    def slots_for(self, limit, tenant, call):
        return max(
            int(each["concurrency"]) for each in self.in_force(limit, tenant, call.at - TAKES_EFFECT_IN, call.at)
        )

    def new_starts(self):
        """The first call of each run's body, and after each retry. A successor has its predecessor's slot."""
        firsts = {}
        for call in self.bodies:
            run = self.run_at(call.run, call.turn)
            after_a_frozen_worker = any(
                each.run == call.run and each.was_frozen and each.turn < call.turn for _, each in self.plans.bodies
            )
            if run["workflow"].startswith(OF_RUNS) and "first" not in run and not after_a_frozen_worker:
                firsts.setdefault((call.run, run.get("epoch")), call)
        return list(firsts.values())

    def runs_keep_to_the_limit_in_force(self):
        spans, starts = self.holding([OF_RUNS, f"{OF_RUNS}-async"]), self.new_starts()
        for call in starts:
            tenant = self.tenants[call.run]
            under_way = {run for (run, _), (began, ended) in spans.items() if began <= call.turn < ended}
            at_once = [run for run in under_way if self.tenants[run] == tenant]
            require(len(at_once) <= self.slots_for(OF_RUNS, tenant, call), EXCEEDED, OF_RUNS, at_once, call.at)
        self.rate_holds(OF_RUNS, [(self.tenants[call.run], call) for call in starts])

    def attempts_keep_to_the_limit_in_force(self):
        attempts = [(tenant, call) for tenant, call in self.plans.attempts if not call.was_frozen]
        for tenant, call in attempts:
            at_once = [it.run for its, it in attempts if its == tenant and it.turn <= call.turn < it.ended_in_turn]
            require(len(at_once) <= self.slots_for(OF_STEPS, tenant, call), EXCEEDED, OF_STEPS, at_once, call.at)
        self.rate_holds(OF_STEPS, attempts)

    def rate_holds(self, limit, starts):
        for tenant in "ab":
            times = sorted(call.at for its, call in starts if its == tenant)
            for (i, early), (j, late) in combinations(enumerate(times), 2):
                settings = self.in_force(limit, tenant, early - TAKES_EFFECT_IN, late)
                interval = min(SECONDS_APART[each["rate"]] for each in settings)
                least = (j - i + 1 - max(int(each["burst"]) for each in settings)) * timedelta(seconds=interval)
                require(late - early >= least - ON_TIME - self.skew, EXCEEDED, limit, "rate", early, late)

    def a_raise_is_acted_on(self):
        """Nothing waits for long beside a slot that the limit in force has free."""
        tickets, idle_since = defaultdict(set), {}
        for commit in self.notes.commits if self.checker.is_prompt else ():
            item = commit.new or commit.old
            if item.get("kind") not in ("ticket", "override"):
                continue
            for queue, since in idle_since.items():
                require(commit.at - since <= PROMPT, "a limit never leaks", QUEUES[queue], "idled from", since)
            if item["kind"] == "ticket" and QUEUES.get(item["pk"], [None])[0] == "slots":
                (tickets[item["pk"]].add if commit.new else tickets[item["pk"]].discard)(item["sk"])
            for queue, keys in tickets.items():
                _, limit, tenant = QUEUES[queue]
                slots = int(self.in_force(limit, tenant, commit.at, commit.at)[-1]["concurrency"])
                if sum(key.startswith("h#") for key in keys) < min(len(keys), slots):
                    idle_since.setdefault(queue, commit.at)
                else:
                    idle_since.pop(queue, None)

    def tickets_have_their_runs_priority(self):
        promise = "a priority is inherited and kept"
        for commit in self.notes.commits:
            ticket = commit.new
            if ticket.get("pk") not in QUEUES or ticket["kind"] != "ticket" or commit.old:
                continue
            run = first = self.history[ticket["run"]][0].new
            while earlier := first.get("first") or first.get("parent"):
                first = self.history[earlier][0].new
            priority = 1000 * self.plans.jobs[first["id"]]["priority"]
            came_at = int(ticket["sk"][2:].rpartition(".")[2][:12], 16) + priority
            if "position" in ticket:
                latest = (commit.at + SKEW).timestamp() * 1000
                require(int(run["id"][:12], 16) <= came_at <= latest, promise, ticket)
            elif "first" not in run:
                require(came_at == int(run["id"][:12], 16), promise, ticket)
