"""The part of the soak in which keyed workflows wait for their own triggers: its declarations, actions and checks.

Its workflows and events are its own, since the other checks hold that an event goes to every run that waits for it.
"""

import random
from collections import defaultdict
from contextlib import suppress
from itertools import pairwise

from crux_cloud import CruxError, NonRetryableError, RunError
from tests.soak.violations import require

PREFIX = "chat"
PROMISE = "an event that a keyed run has waited for is handled once"
IDLE = 30
CHILD_STYLES = ["child", "grandchild", "racing child", "talking child"]


def producers(seed):
    """Two people write to one chat, at times that are aimed at its timeouts. An operator may step in."""
    chance = random.Random(f"chats {seed}")
    how, style = chance.choice(["skip", "skip", "queue"]), chance.choice(["plain", "plain", "race", "branch"])
    delegation = random.Random(f"children of chats {seed}")
    if has_children := delegation.random() < 0.5:
        style = delegation.choice(CHILD_STYLES)

    def pause():
        return {"do": "pause", "seconds": chance.choice([0, 0, 0, 0, 1, 5, IDLE - 0.01, IDLE, IDLE + 3, 1200])}

    def say():
        then = chance.choices(["wait", "close", "continue", "fail"], [6, 3, 1, 1])[0]
        return {"do": "chat", "what": "say", "how": how, "style": style, "then": then}

    people = [[each for _ in range(chance.randint(2, 4)) for each in (say(), pause())] for _ in range(2)]
    interventions = [{"do": "chat", "what": what} for what in chance.sample(["cancel", "retry"], chance.randint(0, 2))]
    if has_children and delegation.random() < 0.5:
        interventions.insert(0, {"do": "chat", "what": "cancel a child"})
    return [*people, [each for action in interventions for each in (pause(), action)]]


def next_message(step, name, style):
    def wait(step, timeout=IDLE):
        return step.wait_for_event("next", name, match={"chat": {"id": 1}}, timeout=timeout)

    if style == "race":
        return step.race("race", {"next": lambda step: wait(step, None), "idle": lambda s: s.sleep("idle", IDLE)})[1]
    return step.all("all", [wait])[0] if style == "branch" else wait(step)


class Chats:
    def __init__(self, app, commits):
        self.app, self.commits = app, commits
        self.is_mended = False
        for how in ("skip", "queue"):
            app.workflow(f"chat-{how}", on=f"chat.{how}", key=lambda _: "k", on_conflict=how)(self.body)
        self.listener, self.talker = app.workflow("chat-listen")(self.listen), app.workflow("chat-talk")(self.talk)

    def body(self, step, given):
        """Every run waits before it can end, so under "skip" too it owes each message a reply."""
        name, style = given if isinstance(given, list) else (given.name, given.payload["style"])
        if not isinstance(given, list):
            step.run("reply", str, given.id)
        if style == "talking child":
            with suppress(CruxError):
                step.invoke("talk", self.talker, name)
        while message := self.listen(step, [name, style]):
            step.run("reply", str, message["id"])
            match message["then"]:
                case "close":
                    break
                case "continue":
                    step.continue_as_new([name, style])
                case "fail":
                    step.run("fail", self.fail)
        step.sleep("closing", 3)

    def listen(self, step, given):
        """The next message, by a wait of this run or of a descendant."""
        name, style = given

        def below(step):
            return step.invoke("listen", self.listener, [name, "child" if style == "grandchild" else "plain"])

        # A child can be cancelled before it has waited, by an operator or a race. This run then waits in its place.
        with suppress(CruxError):
            if style == "racing child":
                winner, message = step.race("race", {"next": below, "idle": lambda step: step.sleep("idle", IDLE)})
                if winner == "next":
                    return message
            elif style in CHILD_STYLES:
                return below(step)
        message = next_message(step, name, style)
        return message and {"id": message.id, "then": message.payload["then"]}

    def talk(self, step, name):
        while message := next_message(step, name, "plain"):
            step.run("reply", str, message.id)
            match message.payload["then"]:
                case "close":
                    return
                case "continue":
                    step.continue_as_new(name)
                case "fail":
                    step.run("fail", self.fail)

    def fail(self):
        if not self.is_mended:
            raise NonRetryableError("It is broken.")

    def act(self, action, uid):
        holders = [run for run in self.stored_runs() if "awaited" in run]
        match action["what"]:
            case "say":
                payload = {"chat": {"id": 1, "by": uid}, "style": action["style"], "then": action["then"]}
                self.app.emit(f"chat.{action['how']}", payload, idempotency_key=uid)
            case "cancel" if holders:
                self.app.runs.cancel(holders[-1]["id"])
            case "cancel a child" if children := [run for run in self.stored_runs() if "parent" in run]:
                self.app.runs.cancel(children[-1]["id"])
            case "retry" if holders:
                self.is_mended = True
                with suppress(RunError):
                    self.app.runs.retry(holders[-1]["id"])

    def stored_runs(self):
        runs = {each.new["id"]: each.new for each in self.commits if each.new.get("kind") == "run"}
        return [run for run in runs.values() if run["workflow"].startswith(PREFIX)]

    def check(self):
        runs = {run["id"]: run for run in self.stored_runs()}
        require(all("due_at" not in run for run in runs.values()), "every run finishes", "a chat")
        steps = {
            (each.new["run"], each.new["position"]): each.new
            for each in self.commits
            if each.new.get("kind") == "step" and each.new["run"] in runs and each.new.get("status") == "completed"
        }
        replies = [step["result"].strip('"') for step in steps.values() if step["name"].startswith("reply")]
        require(len(replies) == len(set(replies)), PROMISE, "a message has two replies", replies)
        stored = (each.new for each in self.commits if each.new.get("kind") == "event" and not each.old)
        messages = [event["id"] for event in stored if event["name"].startswith(PREFIX)]
        self.none_is_lost(set(messages) - set(replies), runs, steps.values())
        late = self.answered_after_their_runs_end()
        self.each_person_is_answered_in_order(messages, [id for id in replies if id not in late])

    def answered_after_their_runs_end(self):
        """A frozen worker can still finish one attempt, after its run has been cancelled and the next has begun."""
        statuses, late = {}, set()
        for item in (each.new for each in self.commits):
            if item.get("kind") == "run":
                statuses[item["id"]] = item["status"]
            elif item.get("kind") == "step" and item["name"].startswith("reply") and "result" in item:
                late |= {item["result"].strip('"')} if statuses[item["run"]] == "cancelled" else set()
        return late

    def none_is_lost(self, unanswered, runs, steps):
        """A run that is stopped takes with it the last message that it was given."""
        holders = {id: run for id, run in runs.items() if "lock" in run}
        if any("awaited" not in run and run["workflow"] == "chat-skip" for run in holders.values()):
            return  # Its workers kept dying before its first wait.
        last_given = {id: run.get("event") for id, run in holders.items()}
        for step in steps:
            if "event" in step and step["run"] in holders:
                last_given[step["run"]] = step["event"]
            elif passed_up := step.get("child_passed_up"):
                last_given[step["run"]] = max(passed_up)
        excused = {event for id, event in last_given.items() if runs[id]["status"] in ("failed", "cancelled")}
        excused |= self.with_a_childs_reply_cut_off(runs, steps)
        require(unanswered <= excused, PROMISE, "a message has no reply", unanswered - excused)

    def with_a_childs_reply_cut_off(self, runs, steps):
        """A reply that had begun may have been sent, so a child that is cancelled or dies in it keeps its message."""
        written = (each.new for each in self.commits if each.new.get("kind") == "step" and each.new["run"] in runs)
        cut_off = {
            (step["run"], f"{int(step['position'], 16) - 1:04x}")
            for step in written
            if runs[step["run"]]["workflow"] == "chat-talk" and step["name"].startswith("reply")
            if '"worker_died"' in step.get("error", "")
            or ("begun" in step and runs[step["run"]]["status"] == "cancelled")
        }
        return {step["event"] for step in steps if (step["run"], step["position"]) in cut_off}

    def each_person_is_answered_in_order(self, messages, replies):
        """`messages` are in the order of their commits. One that was overtaken may be outside the holder's window."""
        overtaken = {id for at, id in enumerate(messages) if id < max(messages[: at + 1])}
        # Two hosts can give the same stamp, and then their events' runs are in either order.
        overtaken |= {id for id, later in pairwise(sorted(messages)) if id[:16] == later[:16]}
        by_person = defaultdict(list)
        for id in replies:
            if id not in overtaken:
                by_person[self.app.events.get(id).payload["chat"]["by"].split("/")[0]].append(id)
        require(all(ids == sorted(ids) for ids in by_person.values()), PROMISE, "out of order", dict(by_person))
