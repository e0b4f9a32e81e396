"""The part of the soak in which a run maps a child over a few items, on pages of two: its actions and its checks."""

import random
from collections import defaultdict
from contextlib import suppress
from functools import partial
from unittest.mock import patch

from crux_cloud import NonRetryableError, RunError, current_attempt
from crux_cloud._workflows.maps import layout
from tests.soak.violations import require
from tests.support import traces_of

PREFIX = "mapping"
CHILD = f"{PREFIX}-item"
SLOT = f"{PREFIX}-slot"
NAMES = ["mapped-ada", "mapped-bea", "mapped-cyd", "mapped-dee", "mapped-eve"]
_PAUSES = [0, 0.3, 1, 5, 20, 70, 400]


def with_small_pages():
    return patch.object(layout, "PAGE_SIZE", 2)


def producers(seed):
    """One starts the run, and then steps in."""
    chance = random.Random(f"the jobs {seed}")
    if chance.random() < 5 / 6:
        return []

    def do(what, **fields):
        return {"do": "maps", "what": what, **fields}

    whats = chance.choices(["cancel", "retry", "repair", "erase", "deploy"], [2, 4, 1, 0.7, 1], k=chance.randint(0, 2))
    # An erasure leaves a run that has undos to come.
    fates = ["ok"] * 5 + ["fails", "bug"] + ([] if "erase" in whats else ["undo", "undo bug"])
    plan = {
        "items": [[chance.choice(fates), chance.choice([0, 0, 3, 30])] for _ in range(chance.choice([3, 3, 4, 5]))],
        "concurrency": chance.choice([1, 2, 2, 3]),
        "option": chance.choice([None, None, "fail_fast", "fail_fast", "return_exceptions"]),
        "beside": chance.choice([None, None, None, None, "race", "failure"]),
        "is_limited": chance.random() < 0.2,
    }
    actions = [do("start", plan=plan, is_async=chance.random() < 0.25)]
    if random.Random(f"the loose items {seed}").random() < 0.5:
        plan["linger"] = chance.choice([3, 30, 400])
        chance.choice(plan["items"])[0] = chance.choice([fate for fate in fates if fate not in ("ok", "undo")])
        whats.insert(chance.randint(0, len(whats)), chance.choice(["repair", "repair", "cancel", "retry"]))
        for _ in range(chance.randint(1, 2)):
            whats.insert(
                chance.choice([0, chance.randint(0, len(whats))]), chance.choice(["retry_item", "repair_item"])
            )
    for what in whats:
        actions += [{"do": "pause", "seconds": chance.choice(_PAUSES)}, do(what)]
    return [[*actions, {"do": "pause", "seconds": 3600}, do("retry")]]


class Maps:
    def __init__(self, world):
        self.world, app = world, world.app
        self.plan = self.run_id = None
        self.is_mended = self.is_reversed = self.has_erased = self.must_be_gone = False
        self.results, self.keys = [], defaultdict(set)
        self.retried_items = set()
        self.slot = app.limit(SLOT, concurrency=1)
        self.child = app.workflow(CHILD, tags=lambda item: {"mapped": item["name"]})(self.body_of_child)
        self.plain, self.awaiting = app.workflow(PREFIX)(self.body), app.workflow(f"{PREFIX}-async")(self.async_body)

    def list_items(self):
        items = [{"name": NAMES[at], "fate": fate, "nap": nap} for at, (fate, nap) in enumerate(self.plan["items"])]
        return items[::-1] if self.is_reversed else items

    def work(self, name, fate):
        self.keys[current_attempt().key].add(name)
        if fate == "fails" and not self.is_mended:
            raise NonRetryableError("It is broken.")
        if "bug" in fate and not self.is_mended:
            raise KeyError("field")
        return name.upper()

    def body_of_child(self, step, item):
        if "undo" in item["fate"]:
            step.run("reserve", str, undo=str)
        if item["nap"]:
            step.sleep("nap", item["nap"])
        limit = self.slot if self.plan["is_limited"] else None
        result = step.run("work", self.work, item["name"], item["fate"], retries=0, limit=limit)
        if "linger" in self.plan and item["fate"] not in ("ok", "undo"):  # It is then still live for the next action.
            step.sleep("linger", self.plan["linger"])
        return result

    def take_map(self, step, items):
        options = {self.plan["option"]: True} if self.plan["option"] else {}
        return step.map("each", self.child, items, concurrency=self.plan["concurrency"], **options)

    def note(self, step, items, results):
        if not step._branch.replay.look_ahead:  # That has stand-ins for results, and no effects.
            self.results.append((items, results))

    def fail_soon(self, step):
        step.sleep("soon", 4)
        return step.run("fail", self.work, "beside", "fails")

    def body(self, step, _):
        items = step.run("list", self.list_items)

        def take(step):
            self.note(step, items, self.take_map(step, items))

        match self.plan["beside"]:
            case "race":
                step.race("race", {"map": take, "late": lambda step: step.sleep("patience", 20)})
            case "failure":
                step.all("both", [take, self.fail_soon], fail_fast=True)
            case _:
                take(step)

    async def async_body(self, step, _):
        items = await step.run("list", self.list_items)
        self.note(step, items, await self.take_map(step, items))

    def erase_again(self):
        """The first erasure has left the runs that were live, and its notes of them."""
        if self.has_erased:
            runs = self.stored_runs().values()
            was_found = any(NAMES[0] in run.get("tags", "") for run in self.all_states())
            self.must_be_gone = was_found and all("ended" in run for run in runs)
            self.world.cloud.spawn(partial(self.world.produce, "maps", [{"do": "maps", "what": "erase"}], [0]))

    def act(self, action, uid):
        world, runs = self.world, self.world.app.runs
        match action["what"]:
            case "start":
                self.plan = action["plan"]
                self.run_id = (self.awaiting if action["is_async"] else self.plain).trigger(idempotency_key=uid).id
            case "cancel":
                runs.cancel(self.run_id)
            case "retry" | "repair" as what:
                self.is_mended = True
                self.is_reversed |= what == "repair"
                with suppress(RunError):
                    runs.retry(self.run_id, from_step="list" if what == "repair" else None)
            case "retry_item" | "repair_item" as what:
                for child in list(runs.list(CHILD, "failed"))[-1:]:
                    self.is_mended = True
                    self.retried_items.add(child.id)
                    with suppress(RunError):
                        runs.retry(child.id, from_step="work" if what == "repair_item" else None)
            case "erase":
                self.has_erased = True
                runs.erase(tags={"mapped": NAMES[0]}, cancel=True)
            case "deploy" if not world.edits:  # Otherwise that part deploys.
                world.cloud.deploy(world.app)

    # The checks

    def all_states(self):
        """Yield each state that one of the map's runs has been stored in, in order."""
        runs = (commit.new for commit in self.world.notes.commits if commit.new.get("kind") == "run")
        return (run for run in runs if self.run_id in (run["id"], run.get("mapped_by")))

    def stored_runs(self):
        return {run["id"]: run for run in self.all_states()}

    def check(self):
        self.outputs_are_their_items()
        self.children_start_as_they_may()
        self.no_run_is_left_beside_its_repeat()
        self.a_cancel_reaches_every_item()
        self.map_ends_as_its_children_did()
        if self.must_be_gone:
            traces = traces_of(self.world.cloud, NAMES[0])
            require(not traces, "an erasure reaches every copy of a map's item and output", traces)

    def outputs_are_their_items(self):
        promise = "an item never gets another's result"
        tags = {run["id"]: run["tags"] for run in self.all_states() if run["workflow"] == CHILD and "tags" in run}
        for items, results in self.results:
            for item, result in zip(items, results, strict=True):
                is_its_error = isinstance(result, RunError) and item["name"] in tags[result.run_id]
                require(is_its_error or result == item["name"].upper(), promise, item, result)
        require(all(len(names) == 1 for names in self.keys.values()), promise, "two share a key", self.keys)

    def is_loose(self, child):
        """A child that is retried by itself doesn't ask the map for room."""
        return child["id"] in self.retried_items and "epoch" in child

    def no_run_is_left_beside_its_repeat(self):
        may_act, item_of = set(), {}
        for run in self.all_states():
            if run["workflow"] == CHILD:
                item = item_of.setdefault(run["id"], run.get("tags"))
                has_undos_left = "left_at" in run and "erased_by" not in run
                may_act = may_act - {run["id"]} if "ended" in run and not has_undos_left else may_act | {run["id"]}
                rivals = [each for each in may_act if item_of[each] == item]
                require(len(rivals) <= 1, "no two runs work under the same keys", rivals)

    def a_cancel_reaches_every_item(self):
        runs, live_at_the_cancel = {}, None
        for run in self.all_states():
            runs[run["id"]] = run
            live = {(each["id"], each.get("epoch")) for each in runs.values() if "ended" not in each}
            if run["id"] == self.run_id and run.get("stopping", "").startswith('["cancelled"'):
                live_at_the_cancel = live if live_at_the_cancel is None else live_at_the_cancel
            elif run["id"] == self.run_id and run["status"] == "cancelled":
                require(not live & live_at_the_cancel, "a run's descendants end before it does", live)

    def children_start_as_they_may(self):
        runs, children = {}, defaultdict(list)
        for run in self.all_states():
            is_new, runs[run["id"]] = run["id"] not in runs, run
            if run["workflow"] != CHILD:
                continue
            root = runs[run["parent"]]["parent"]
            siblings = (each for each in runs.values() if each["workflow"] == CHILD and not self.is_loose(each))
            at_work = [
                each["id"]
                for each in siblings
                if runs[each["parent"]]["parent"] == root and "ended" not in each and "stopping" not in each
            ]
            require(len(at_work) <= self.plan["concurrency"], "a map keeps to its concurrency", at_work)
            if is_new:
                earlier = children[run["parent"], run["parent_position"]]
                statuses = {runs[each]["status"] for each in earlier}
                require(statuses <= {"cancelled"}, "a map repeats no finished child", run["id"], earlier)
                require(runs[self.run_id]["status"] != "cancelled", "a cancelled map starts no child", run["id"])
                earlier.append(run["id"])
        roots = [run for run in runs.values() if run["workflow"] == "crux.map"]
        editions = int(runs[self.run_id].get("edition", 0)) + 1
        require(len(roots) <= editions, "a retry resumes a map, and starts no other", len(roots))

    def map_ends_as_its_children_did(self):
        runs = self.stored_runs()
        require(all("ended" in run for run in runs.values()), "every run finishes", "a run of a map is still live")
        run = self.world.app.runs.get(self.run_id)
        if run.status == "completed" and self.plan["beside"] != "race":
            require(self.results, "a map that completes gives its outputs")
        elif run.status == "failed" and not self.has_erased and run.error.step == "each":
            children = (each for each in runs.values() if each["workflow"] == CHILD)
            has_failed_child = any(each["status"] == "failed" or self.is_loose(each) for each in children)
            require(has_failed_child, "a map fails only with a child", run.error)
