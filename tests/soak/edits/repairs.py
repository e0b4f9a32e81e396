"""The checks of runs that are pinned to a build, or taken back to a step."""

import json
from collections import defaultdict

from tests.soak.edits.versions import BUGS, HARMLESS, RESHAPING
from tests.soak.violations import require


def result_of(step):
    return json.loads(step["result"].removeprefix("typed:"))


def edition_of(item):
    return int(item.get("edition", 0))


def is_a_misfit(error):
    return error["code"] == "code_changed" or any(
        words in error["message"] for words in ("It raised before the recorded step", "can't go on", "can't be undone")
    )


class RepairChecker:
    def __init__(self, edit_checker):
        self.checker, self.edits = edit_checker.checker, edit_checker.edits
        self.runs, self.steps, self.edit = edit_checker.runs, edit_checker.steps, edit_checker.edit
        self.family_of = edit_checker.family_of
        self.items = {id: self.checker.table[f"run#{id}|run"] for id in self.runs}

    def check(self):
        for run in self.runs.values():
            self.no_deploy_fails_it(run)
            self.repairs_are_carried_out(run)
            self.waits_get_their_events_again(run)
        self.no_key_is_used_after_its_undo()
        require(
            all(self.edits.app.runs.get(job).status == "completed" for job in self.edits.jobs),
            "every run finishes",
            "a job",
        )
        if self.edit in (*HARMLESS, *BUGS):  # Other edits give a name, and so its key, to other work.
            self.nothing_is_charged_twice()

    def commits_of(self, run_id):
        return [commit for commit in self.checker.notes.commits if (commit.new or commit.old)["pk"] == f"run#{run_id}"]

    def no_deploy_fails_it(self, run):
        """Unless its build is gone, or the edit is of those that can't be noticed until both versions have acted."""
        for commit in self.commits_of(run.id):
            is_its_failure = commit.new.get("kind") == "run" and "error" in commit.new and "error" not in commit.old
            error = json.loads(commit.new["error"]) if is_its_failure else None
            if not (error and error.get("is_bug") and is_a_misfit(error)) or "failed_at" in commit.new:
                continue
            had_lost_builds = any(turn <= commit.turn for turn in self.edits.builds_dropped)
            fits_neither = (
                self.edit in RESHAPING and "pinned_to" in commit.new and len(self.writers(run, commit.turn)) > 1
            )
            promise = "no run fails because of a deploy while its build exists"
            require(had_lost_builds or fits_neither, promise, run.id, error["message"])

    def writers(self, run, until):
        """The versions that had recorded steps of the run by that turn."""
        calls = [call for call in self.edits.calls if call.run == run.id]
        turns = (each.turn for each in self.commits_of(run.id) if each.new.get("kind") == "step" and not each.old)
        return {[call for call in calls if call.began <= turn][-1].version for turn in turns if turn <= until}

    def repairs_are_carried_out(self, run):
        promise, item = "a repair is carried out", self.items[run.id]
        repairs = json.loads(item.get("repairs", "[]"))
        require(repairs or run.id not in self.edits.repaired, promise, run.id)
        is_given_up = run.status == "cancelled" or (run.status == "failed" and run.error.is_bug)
        require(len(repairs) == edition_of(item) or is_given_up, promise, run.id, "is pending")
        jobs = [fields[-1] for fields in repairs if fields[-1]]
        require(len(jobs) == len(set(jobs)), promise, run.id, "twice by one job")

        began = {edition_of(c.new): c.turn for c in reversed(self.commits_of(run.id)) if c.new.get("kind") == "run"}
        for number, (_stamp, position, _name, undo, *_) in enumerate(repairs[: edition_of(item)], 1):
            copied = {
                commit.new["position"]: commit.new
                for commit in self.commits_of(run.id)
                if commit.new.get("kind") == "step" and edition_of(commit.new) == number and commit.turn < began[number]
            }
            earlier = [step for step in self.steps[run.id] if edition_of(step) == number - 1]
            later = [step for step in earlier if is_at_or_after(step["position"], position)]
            require(not any(step["position"] in copied for step in later), promise, run.id, "kept a later step")
            before = [step for step in earlier if "." not in step["position"] and step["position"] < position[:4]]
            has_crossed_an_undo = any(step["method"] == "undo_all" for step in earlier)
            is_kept = (
                position.startswith("t") or has_crossed_an_undo or all(each["position"] in copied for each in before)
            )
            require(is_kept, "a recorded step never runs again", run.id, position)
            for step in later if undo else ():
                if step.get("can_undo") and step.get("status") == "completed":
                    turns = [effect.turn for effect, token in self.edits.undone if token == result_of(step)["token"]]
                    require(turns and min(turns) < began[number], promise, run.id, "didn't undo", step["sk"])

    def waits_get_their_events_again(self, run):
        """Each wait's work has one event at most."""
        got = set()
        for step in sorted(self.steps[run.id], key=edition_of):
            if step["method"] == "wait_for_event" and step.get("status") == "completed":
                wait = (step["position"], step["name"], step["sources"])
                require("event" in step or wait not in got, "a later wait gets its event again", run.id, step["sk"])
                got.update([wait] if "event" in step else [])

    def completed_steps(self):
        for run_id, steps in self.steps.items():
            yield from (
                (run_id, step) for step in steps if (step["method"], step.get("status")) == ("run", "completed")
            )

    def no_key_is_used_after_its_undo(self):
        """A payment service would take such a charge for a repeat of the one that it has refunded."""
        undone_in = {}
        for effect, token in self.edits.undone:
            if token in self.edits.charges:
                undone_in.setdefault(self.edits.charges[token].key, effect.turn)
        for _, step in self.completed_steps():
            charge = self.edits.charges[result_of(step)["token"]]
            is_in_time = charge.began < undone_in.get(charge.key, float("inf"))
            require(is_in_time, "a step that was undone gets a new key", step["run"], step["sk"])

    def nothing_is_charged_twice(self):
        """Each piece of an order's work that has an undo stands under one key at most."""
        undone = {token for _, token in self.edits.undone}
        undone_keys = {charge.key for token, charge in self.edits.charges.items() if token in undone}
        standing = defaultdict(set)
        for run_id, step in self.completed_steps():
            run, result = self.runs[run_id], result_of(step)
            is_void = int(run_id[-8:], 16) in undone or self.checker.undo_was_killed(
                step
            )  # As a child's, by its parent.
            if step.get("can_undo") and not is_void:
                standing[run.parent_id or run_id, run.input["work"], result["work"]].add(
                    self.edits.charges[result["token"]].key
                )
            elif is_void:
                undone_keys.add(self.edits.charges[result["token"]].key)
        for (root, *work), keys in standing.items():
            was_restarted_by_a_retry = root in self.edits.retried and work[0] != "order"  # As before any repair.
            require(
                len(keys - undone_keys) <= 1 or was_restarted_by_a_retry, "a repair charges nobody twice", root, work
            )


def is_at_or_after(position, other):
    """In the other's own branch."""
    branch = other[:-4]
    rest = position.removeprefix(branch)
    return position.startswith(branch) and rest[0] not in "tyz" and rest >= other[-4:]
