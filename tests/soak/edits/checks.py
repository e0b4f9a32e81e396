"""The seventh promise: a step never gets a result that was recorded for other work, and a bug undoes nothing."""

import json
from collections import Counter

from tests.soak.edits.part import CHILD, PARENT
from tests.soak.edits.repairs import RepairChecker, edition_of, result_of
from tests.soak.edits.versions import BUGS, HARMLESS, lists_in
from tests.soak.violations import require


class EditChecker:
    def __init__(self, checker):
        self.checker, self.edits = checker, checker.world.edits
        self.edit = self.edits.versions.edit
        self.both_versions = (self.edits.versions.old, self.edits.versions.new)
        self.runs = {run.id: run for workflow in (PARENT, CHILD) for run in self.edits.app.runs.list(workflow)}
        self.steps = {id: [step for step in checker.items("step") if step["run"] == id] for id in self.runs}

    def check(self):
        self.no_result_is_for_other_work()
        self.a_bug_undoes_nothing()
        for run in self.runs.values():
            self.ends_as_it_should(run)
            self.is_undone_if_it_was_stopped(run)
        RepairChecker(self).check()

    def no_result_is_for_other_work(self):
        """A call of a body may meet such a result and then fail. Nothing may come of that call."""
        outputs = {run.output["call"] for run in self.runs.values() if run.status == "completed"}
        for at, effect in enumerate(self.edits.effects):
            for node in effect.mismatches if not effect.is_a_return or at in outputs else ():
                require(self.is_used_once(effect, node), "a step never gets the result of other work", effect.run, node)

    def is_used_once(self, effect, node):
        """Then it may change its arguments. What it closes over is compared only among the uses that a replay meets."""
        name = node["name"]
        recorded = [
            step
            for step in self.steps[effect.run]
            if step["name"].partition("#")[0] == name and "given" in step and edition_of(step) == effect.edition
            if self.checker.born[f"{step['pk']}|{step['sk']}"].turn < effect.call_began
        ]
        return effect.uses[name] == 1 and (len(recorded) <= 1 or (node["do"], node["way"]) == ("run", "closure"))

    def family_of(self, run_id):
        """Runs whose outcomes can lead to this one's being stopped: itself, its parent, and their children."""
        root = self.runs[run_id].parent_id or run_id
        return {id for id, run in self.runs.items() if root in (id, run.parent_id)}

    def a_bug_undoes_nothing(self):
        def has_cause(run_id, turn):
            if self.is_no_longer_invoked(self.runs[run_id]):
                return True
            return any(at <= turn and cause in (None, *self.family_of(run_id)) for at, cause in self.edits.causes)

        for effect, _ in self.edits.undone:
            require(has_cause(effect.run, effect.turn), "a bug undoes nothing", effect.run)
        for commit in self.checker.notes.commits:
            if commit.new.get("id") in self.runs and "stopping" in commit.new:
                require(has_cause(commit.new["id"], commit.turn), "a bug cancels nothing", commit.new["id"])

    def is_no_longer_invoked(self, run):
        """A child whose step an edit has removed is cancelled when the group around that step ends."""
        works = [{node.get("work") for nodes in lists_in(version) for node in nodes} for version in self.both_versions]
        return run.parent_id is not None and not all(run.input["work"] in each for each in works)

    def ends_as_it_should(self, run):
        require(run.finished_at is not None, "every run finishes", run.id, "is", run.status)
        history = [commit.new for commit in self.checker.notes.commits if commit.new.get("id") == run.id]
        errors = [json.loads(item["error"]) for item in history if "error" in item]
        met_a_bug = any(each.get("is_bug") and not self.is_unavoidable(each) for each in errors)
        versions = [call.version for call in self.edits.calls if call.run in self.family_of(run.id)]
        was_rolled_back = "new" in versions and "old" in versions[versions.index("new") :]  # By a slow old worker.
        require(not met_a_bug or self.edit not in HARMLESS or was_rolled_back, "a harmless edit fails no run", run.id)
        is_left = run.id in self.edits.left_after_retries and run.id not in self.edits.lost_their_keys
        require(not (is_left and self.edit in BUGS), "a retry goes on once the bug is mended", run.id, run.error)

    def is_unavoidable(self, error):
        """Where a run's last record is of a removed step, the next step can't be told from an inserted one."""
        names = [{node.get("name") for nodes in lists_in(each) for node in nodes} for each in self.both_versions]
        return any(f"comes before the recorded step {name!r}" in error["message"] for name in names[0] - names[1])

    def is_undone_if_it_was_stopped(self, run):
        promise, edition = "each completed step is undone", edition_of(self.checker.table[f"run#{run.id}|run"])
        steps = [step for step in self.steps[run.id] if edition_of(step) <= edition]
        completed = [step for step in steps if step.get("can_undo") and self.has_completed(step)]
        undone = {token for effect, token in self.edits.undone if effect.run == run.id}
        require(
            undone <= {result_of(step)["token"] for step in completed},
            promise,
            run.id,
            "an undo was given what no step had recorded",
        )
        last = [step for step in steps if edition_of(step) == edition]
        # Of a step that was taken back and has run again, the last result is undone.
        for step in {self.identity(step): step for step in sorted(completed, key=edition_of)}.values():
            was_redone = any(
                edition_of(each) > edition_of(step) and self.has_completed(each) and self.is_a_repeat(each, step)
                for each in steps
            )
            if not was_redone and (run.status != "completed" or (step in last and self.is_before_an_undo(step, last))):
                is_undone = result_of(step)["token"] in undone or self.checker.undo_was_killed(step)
                require(is_undone or self.was_left_to_its_repeat(step), promise, run.id, step["sk"])
        undos = Counter(step.get("status") for step in last if step["method"] == "undo")
        require(undos["completed"] <= len(undone), promise, run.id, undos)

    def is_a_repeat(self, later, step):
        """It has the step's place or, having moved to another branch, has charged under its key and can undo that."""
        if self.identity(later) == self.identity(step):
            return True
        if not (later["method"] == step["method"] == "run" and later.get("can_undo")):
            return False
        return len({self.edits.charges[result_of(each)["token"]].key for each in (later, step)}) == 1

    def was_left_to_its_repeat(self, step):
        """A child that repeats this step's has undone work under the same keys, so the step's undo is uncertain."""
        position = f"y.x{edition_of(step)}-{step['position'].replace('.', '-')}.0001"
        is_uncertain = any(
            each["position"] == position and each.get("status") == "cancelled" and each.get("in_doubt")
            for each in self.steps[step["run"]]
        )
        repeats, undoers = {step.get("child")}, {effect.run for effect, _ in self.edits.undone}
        for id in sorted(self.runs):
            if self.checker.table[f"run#{id}|run"].get("repeats", "") in repeats:
                repeats.add(id)
        return is_uncertain and bool(undoers & repeats - {step.get("child")})

    def identity(self, step):
        """The names of a step and of the groups around it, with the numbers of their branches."""
        parts, prefix = step["position"].split("."), step["sk"].removesuffix(step["position"])
        groups = (
            self.checker.table.get(f"{step['pk']}|{prefix}{'.'.join(parts[:at])}", {}) for at in range(1, len(parts), 2)
        )
        return (*(group.get("name") for group in groups), *parts[1::2], step["name"])

    def has_completed(self, step):
        child = self.runs.get(step.get("child"))
        was_stopped = self.runs[step["run"]].status != "completed"
        is_current = edition_of(step) == edition_of(self.checker.table[f"{step['pk']}|run"])
        return step.get("status") == "completed" or (
            child and child.status == "completed" and ((was_stopped and is_current) or "result" in step)
        )

    def is_before_an_undo(self, step, steps):
        """Of `step.undo` in the same branch."""
        undo_alls = (each for each in steps if (each["method"], each.get("status")) == ("undo_all", "completed"))
        branch, position = step["position"][:-4], step["position"]
        return any(each["position"][:-4] == branch and each["position"] > position for each in undo_alls)
