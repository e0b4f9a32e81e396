"""From a seed: two versions of some workflows' code, and what an operator does as one replaces the other.

A version is a program for each workflow. Every step in it stands for one piece of *work*, which its result names.
"""

import copy
import random
from dataclasses import dataclass
from itertools import count

HARMLESS = ("append", "remove_lone", "reword_lone", "redeploy")
BUGS = ("tighten", "plant_bug", "plant_bug_in_step")
RESHAPING = ("insert", "remove", "reorder", "reorder_branches", "rename", "reword", "drop_undo")
LEAVES = ("run", "emit", "wait", "invoke")


@dataclass
class Versions:
    old: dict
    new: dict
    edit: str
    mends_by_retry: bool
    option: str | None = None
    """The option by which the parent's runs take turns, if any."""


def generate_edit(seed, is_async):
    """Returns the versions, and the producers that start runs, deploy, cancel and retry."""
    writer = Writer(random.Random(f"edits {seed}"), is_async)
    chance = writer.chance
    old = {"parent": writer.program(0, may_invoke=True), "child": writer.program(1, may_invoke=False)}
    new, edit = copy.deepcopy(old), chance.choice([*HARMLESS, *BUGS, *BUGS, *RESHAPING, *RESHAPING])
    edit = edit if getattr(writer, edit)(new) else "redeploy"

    def pause():
        return {"do": "pause", "seconds": chance.choice([0, 0, 0.05, 1, 5, 30, 70, 100, 400])}

    def operate():
        return {
            "do": "edits",
            "what": chance.choice(["cancel", "cancel_all", "retry", "retry", "retry"]),
            "run": chance.randrange(3),
        }

    starts = [each for _ in range(chance.randint(2, 3)) for each in ({"do": "edits", "what": "start"}, pause())]
    deploys = [pause(), {"do": "edits", "what": "deploy", "version": "new"}, pause(), pause()]
    if edit not in HARMLESS and chance.random() < 0.6:
        deploys.append({"do": "edits", "what": "deploy", "version": "old"})
    operations = [each for _ in range(chance.randint(0, 2)) for each in (pause(), pause(), operate())]
    versions = Versions(old, new, edit, mends_by_retry=chance.random() < 0.6)
    return versions, [starts, deploys, operations, plan_repairs(random.Random(f"repairs {seed}"), versions, deploys)]


def plan_repairs(chance, versions, deploys):
    """Have some deploys drop the earlier builds, and return what an operator does to take runs back."""
    for deploy in deploys:
        deploy["keep"] = chance.random() < 0.85
    versions.option = chance.choice([None, None, None, "queue", "limit"])
    actions = []
    for _ in range(chance.choice([0, 1, 1, 2, 3])):
        pause = {"do": "pause", "seconds": chance.choice([0, 0.05, 1, 5, 30, 70, 100, 400, 400, 1500])}
        which = {"run": chance.randrange(100), "step": chance.randrange(100), "undo": chance.random() < 0.35}
        is_a_job = chance.random() < 0.12
        actions += [
            pause,
            {"do": "edits", "what": "repair_all" if is_a_job else "repair", "keyed": not is_a_job, **which},
        ]
        if chance.random() < 0.25:  # So that a run stops before it has got back to where it was.
            actions += [
                {"do": "pause", "seconds": chance.choice([0, 0.05, 1, 5])},
                {"do": "edits", "what": "cancel_all"},
            ]
    return actions


def lists_in(version):
    """Every list of nodes: the workflows' own, and their branches'."""

    def within(program):
        yield program
        for node in program:
            for branch in node.get("branches", ()):
                yield from within(branch)

    return [each for name in ("parent", "child") for each in within(version[name])]


class Writer:
    """Each edit changes a version in place, and returns whether that had a place for it."""

    def __init__(self, chance, is_async):
        self.chance, self.is_async, self.numbers = chance, is_async, count()

    def program(self, depth, may_invoke):
        chance = self.chance
        nodes = [self.node(depth, may_invoke) for _ in range(chance.randint(1, 5 - 2 * min(depth, 1)))]
        if depth == 0 or chance.random() < 0.5:  # So that a deploy finds it asleep.
            nodes.insert(chance.randint(1, len(nodes)), self.sleep())
        return [*nodes, {"do": "decline"}] if chance.random() < (0.2 if depth == 0 else 0.06) else nodes

    def node(self, depth, may_invoke):
        weights = {"run": 10, "emit": 1, "wait": 2, "invoke": 2.5 * may_invoke, "sleep": 2, "undo": 0.7}
        weights["group"] = 3 if depth == 0 else 0.5 if depth == 1 else 0
        (kind,) = self.chance.choices(list(weights), list(weights.values()))
        if kind == "group":
            how = self.chance.choice(["all", "all", "fail_fast", "race", *["gather", "task_group"] * self.is_async])
            branches = [self.program(depth + 1, may_invoke) for _ in range(2)]
            if may_invoke and self.chance.random() < 0.3:  # So that several children are cancelled together.
                branches = [[self.leaf("invoke"), *each] for each in [*branches, [self.sleep()]]]
            return {"do": "group", "name": "group", "how": how, "branches": branches}
        return (
            self.sleep() if kind == "sleep" else {"do": "undo", "name": "undo"} if kind == "undo" else self.leaf(kind)
        )

    def sleep(self):
        return {"do": "sleep", "name": "nap", "seconds": self.chance.choice([1, 20, 60, 60, 300])}

    def leaf(self, kind="run"):
        chance, work = self.chance, "work-" + "".join(chr(ord("a") + int(digit)) for digit in str(next(self.numbers)))
        return {
            "do": kind,
            "name": kind if chance.random() < 0.7 else work,
            "work": work,
            "wording": "",
            "way": chance.choice(["argument", "declared", "closure"]),
            "undo": kind in ("run", "invoke") and chance.random() < 0.5,
            "limit": kind == "run" and chance.random() < 0.15,
            "is_answered": chance.random() < 0.7,
        }

    def pick(self, version, fits):
        """A list, and the index of one of its nodes that `fits`."""
        places = [(nodes, at) for nodes in lists_in(version) for at in range(len(nodes)) if fits(nodes, at)]
        return self.chance.choice(places) if places else (None, None)

    def change(self, version, fits, **changes):
        nodes, at = self.pick(version, lambda nodes, at: fits(nodes[at]))
        return nodes is not None and not nodes[at].update(changes)

    def redeploy(self, _version):
        return True

    def append(self, version):
        program = version[self.chance.choice(["parent", "child"])]
        return program[-1]["do"] != "decline" and not program.append(self.leaf())

    def remove_lone(self, version):
        def fits(nodes, at):  # Code that raises where a step once was can't be told from a bug.
            is_before_a_decline = any(node["do"] == "decline" for node in nodes[at + 1 : at + 2])
            return is_lone(nodes[at]) and not nodes[at]["undo"] and not is_before_a_decline

        nodes, at = self.pick(version, fits)
        return nodes is not None and nodes.pop(at)

    def reword_lone(self, version):
        return self.change(version, is_lone, wording="new")

    def tighten(self, version):
        version["is_strict"] = True
        return True

    def plant_bug(self, version):
        nodes, at = self.pick(version, lambda *_: True)
        nodes.insert(at + self.chance.randrange(2), {"do": "bug"})
        return True

    def plant_bug_in_step(self, version):
        return self.change(version, lambda node: node["do"] == "run", has_bug=True)

    def insert(self, version):
        nodes, at = self.pick(version, lambda *_: True)
        nodes.insert(at, self.leaf(self.chance.choice(["run", "run", "run", "emit", "wait"])))
        return True

    def remove(self, version):
        nodes, at = self.pick(version, lambda *_: True)
        return nodes.pop(at)

    def reorder(self, version):
        nodes, at = self.pick(version, lambda nodes, at: at > 0)
        if nodes:
            other = self.chance.randrange(at)
            nodes[at], nodes[other] = nodes[other], nodes[at]
        return nodes

    def reorder_branches(self, version):
        nodes, at = self.pick(version, lambda nodes, at: "branches" in nodes[at])
        return nodes is not None and not nodes[at]["branches"].reverse()

    def rename(self, version):
        return self.change(version, lambda node: "name" in node, name=self.chance.choice(["run", "renamed"]))

    def reword(self, version):
        return self.change(version, lambda node: node["do"] in LEAVES, wording="new")

    def drop_undo(self, version):
        return self.change(version, lambda node: node.get("undo"), undo=False)


def is_lone(node):
    return node["do"] in LEAVES and node["name"] == node["work"]
