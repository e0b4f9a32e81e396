"""An event that both triggers a keyed workflow and could end a wait of the key's holder is handled once."""

import asyncio
from collections import Counter
from contextlib import suppress
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from crux_cloud import App, CruxError, RunError, current_attempt
from crux_cloud._app import runtime_of
from crux_cloud.testing import Faults, LocalCloud
from tests.support import Crash, items, kill_worker, relay, work

MINE = {"chat": "k"}
WORKFLOWS = {}  # The children that the latest chat has declared.


@pytest.fixture(params=["skip", "queue"])
def on_conflict(request):
    return request.param


def plainly(step, chat):
    return step.wait_for_event("next", "message", match=chat, timeout="1h")


def in_a_race(step, chat):
    branches = {
        "message": lambda step: step.wait_for_event("next", "message", match=chat),
        "idle": lambda step: step.sleep("idle", "1h"),
    }
    return step.race("race", branches)[1]


def in_a_branch(step, chat):
    return step.all("all", [lambda step: plainly(step, chat)])[0]


def unmatched(step, chat):
    while (event := step.wait_for_event("next", "message", timeout="1h")) and event.payload["chat"] != chat["chat"]:
        pass
    return event


def listen(step, given):
    """A child, which may have others wait in its place."""
    if given["below"]:
        return step.invoke("listen", WORKFLOWS["listen"], given | {"below": given["below"] - 1})
    event = plainly(step, given["chat"])
    return event and event.payload


def in_a_child(step, chat, below=0):
    payload = step.invoke("listen", WORKFLOWS["listen"], {"chat": chat, "below": below})
    return payload and SimpleNamespace(payload=payload)


def in_a_grandchild(step, chat):
    return in_a_child(step, chat, below=1)


def in_a_racing_child(step, chat):
    return step.race("race", {"message": lambda s: in_a_child(s, chat), "idle": lambda s: s.sleep("idle", "50m")})[1]


class Chat:
    """It answers each message until it has been idle, or has answered one that ends with a full stop."""

    def __init__(self, app, on_conflict, wait=plainly, on="message", **options):
        self.app, self.wait = app, wait
        self.replies = {}
        WORKFLOWS["listen"] = app.workflow("listen")(listen)
        self.while_closing, self.broken = [], set()
        self.closing_takes = 0
        declare = app.workflow("chat", on=on, key=self.key_of, on_conflict=on_conflict, retries=0, **options)
        self.workflow = declare(lambda step, event: self.body(step, event))

    @staticmethod
    def key_of(event):
        return event.payload["chat"] if event else "k"

    def body(self, step, event):
        chat = {"chat": self.key_of(event)}
        event = event or self.wait(step, chat)
        while event:
            text = event.payload["text"]
            step.run("reply", self.reply, step.run_id, text)
            if text == "more":
                step.continue_as_new()
            event = None if text.endswith(".") else self.wait(step, chat)
        step.run("close", self.close)
        step.sleep("closing", self.closing_takes)

    def reply(self, run_id, text):
        if text in self.broken:
            raise ValueError(text)
        self.replies[current_attempt().key] = (run_id, text)

    def close(self):
        while self.while_closing:
            self.say(self.while_closing.pop(0))

    def say(self, texts, chat="k"):
        return [self.app.emit("message", {"chat": chat, "text": text}).run_ids[0] for text in texts.split()]

    @property
    def by_run(self):
        runs = {}
        for run_id, text in self.replies.values():
            runs[run_id] = f"{runs.get(run_id, '')} {text}".strip()
        return list(runs.values())

    @property
    def statuses(self):
        return Counter(run.status for run in self.app.runs.list("chat"))


def assert_nothing_is_left(cloud):
    assert [item for kind in ("arrival", "ticket", "waiter") for item in items(cloud, kind)] == []
    assert [run for run in items(cloud, "run") if "due_at" in run] == []


@pytest.mark.parametrize("wait", [plainly, in_a_race, in_a_branch, unmatched, in_a_grandchild, in_a_racing_child])
@pytest.mark.parametrize("is_a_burst", [False, True])
def test_the_holder_takes_each_message_and_their_own_runs_are_skipped_at_once(
    app, cloud, on_conflict, wait, is_a_burst
):
    chat = Chat(app, on_conflict, wait)
    for text in "abc":
        chat.say(text)
        is_a_burst or cloud.drain()
    cloud.drain()
    assert chat.statuses == {"waiting": 1, "skipped": 2}
    cloud.advance("2h")
    assert (chat.by_run, chat.statuses) == (["a b c"], {"completed": 1, "skipped": 2})
    assert_nothing_is_left(cloud)


@pytest.mark.parametrize("wait", [plainly, in_a_race, in_a_child])
@pytest.mark.parametrize("closing_takes", [0, 60])
def test_messages_that_come_during_the_closing_step_get_the_next_run(app, cloud, on_conflict, wait, closing_takes):
    chat = Chat(app, on_conflict, wait)
    chat.closing_takes, chat.while_closing = closing_takes, ["c d"]
    chat.say("a b")
    cloud.advance("3h")
    assert chat.by_run == ["a b", "c d"]
    assert_nothing_is_left(cloud)


def test_what_came_before_the_first_wait_goes_through_as_many_runs_as_it_takes(app, cloud, on_conflict):
    chat = Chat(app, on_conflict)
    chat.closing_takes = 60
    chat.say("a b. c. d e. f.")
    cloud.advance("1h")
    assert chat.by_run == ["a b.", "c.", "d e.", "f."]
    assert_nothing_is_left(cloud)


def test_a_message_that_was_left_goes_before_one_that_comes_as_the_holder_has_ended(app, cloud, on_conflict):
    chat = Chat(app, on_conflict)
    chat.closing_takes = 60
    holder, *_ = chat.say("a b. c")
    cloud.drain()
    app.runs.cancel(holder)
    chat.say("d")
    relay(cloud)
    for message in cloud.take_messages()[::-1]:
        cloud.invoke("worker", {"Records": [message]})
    cloud.advance("2h")
    assert chat.by_run == ["a b.", "c d"]


def test_another_keys_messages_are_left_to_that_key(app, cloud, on_conflict):
    chat = Chat(app, on_conflict, unmatched)
    for text, key in [("a", "k"), ("x", "other"), ("b.", "k"), ("y", "other"), ("c", "k")]:
        chat.say(text, key)
    cloud.advance("3h")
    assert sorted(chat.by_run) == ["a b.", "c", "x y"]


@pytest.mark.parametrize("wait", [plainly, in_a_race, in_a_grandchild])
def test_a_cancelled_holder_leaves_what_its_body_never_got(app, cloud, on_conflict, wait):
    chat = Chat(app, on_conflict, wait)
    holder, _ = chat.say("a b")
    cloud.drain()
    (own_run,) = chat.say("c")
    app.runs.cancel(holder)
    cloud.advance("2h")
    assert (chat.by_run, app.runs.get(own_run).status) == (["a b", "c"], "completed")


@pytest.mark.parametrize("wait", [plainly, in_a_race, in_a_grandchild])
@pytest.mark.parametrize("cancelled_after", ["1s", "1h"], ids=["under its lease", "past its lease"])
def test_a_cancelled_holder_keeps_what_its_dead_worker_may_have_answered(
    app, cloud, on_conflict, wait, cancelled_after
):
    chat = Chat(app, on_conflict, wait)
    (holder,) = chat.say("a")
    cloud.drain()
    reply = chat.reply

    def reply_and_die(run_id, text):
        reply(run_id, text)
        kill_worker()

    with patch.object(chat, "reply", reply_and_die), pytest.raises(Crash):
        chat.say("b")
        cloud.drain()
    chat.say("c")
    cloud.skip(cancelled_after)
    app.runs.cancel(holder)
    cloud.advance("3h")
    assert chat.by_run == ["a b", "c"]


def dying_once_after(reply, texts):
    def reply_and_die(run_id, text):
        reply(run_id, text)
        if text in texts:
            texts.remove(text)
            kill_worker()

    return reply_and_die


def test_it_keeps_what_a_childs_dead_worker_may_have_answered(app, cloud, on_conflict):
    chat = Chat(app, on_conflict, lambda step, mine: step.invoke("answer", answer, mine))
    reply = dying_once_after(chat.reply, {"b"})

    @app.workflow("answer")
    def answer(step, mine):
        while event := plainly(step, mine):
            step.run("reply", reply, step.run_id, event.payload["text"])

    (holder,) = chat.say("a")
    cloud.drain()
    chat.say("b")
    with pytest.raises(Crash):
        cloud.drain()
    chat.say("c")
    cloud.skip("1h")
    app.runs.cancel(holder)
    cloud.advance("3h")
    assert chat.by_run == ["a", "b", "c"]


def test_it_keeps_that_also_if_the_step_has_since_waited_for_its_turn(app, cloud, on_conflict):
    replies = []
    reply = dying_once_after(lambda run_id, text: replies.append(text), {"b"})
    twice_a_day = app.limit("replies", rate="2/1d", burst=2)

    @app.workflow("chat", on="message", key=Chat.key_of, on_conflict=on_conflict)
    def chat(step, event):
        while event:
            step.run("reply", reply, step.run_id, event.payload["text"], limit=twice_a_day)
            event = plainly(step, MINE)

    (holder,) = app.emit("message", MINE | {"text": "a"}).run_ids
    cloud.drain()
    app.emit("message", MINE | {"text": "b"})
    with pytest.raises(Crash):
        cloud.drain()
    cloud.advance("30m")
    assert [wait.kind for wait in app.runs.get(holder).waiting_on] == ["limit"]
    app.runs.cancel(holder)
    cloud.advance("3d")
    assert replies == ["a", "b"]


def test_it_leaves_what_its_dead_worker_had_not_begun_to_answer(app, cloud, on_conflict):
    chat = Chat(app, on_conflict)
    (holder,) = chat.say("a")
    cloud.drain()

    def die_before_the_reply(request, send):
        if request.function == "worker" and request.operation == "GetItem":
            kill_worker()
        return send()

    chat.say("b")
    with cloud.intercept(die_before_the_reply), pytest.raises(Crash):
        cloud.drain()
    cloud.skip("1h")
    app.runs.cancel(holder)
    cloud.advance("3h")
    assert chat.by_run == ["a", "b"]


def test_a_cancelled_holder_leaves_what_its_dead_worker_had_yet_to_collect_from_a_child(app, cloud, on_conflict):
    chat = Chat(app, on_conflict, in_a_child)
    (holder,) = chat.say("a")
    cloud.drain()

    def die_before_recording_it(request, send):
        if "child_passed_up" in str(request.params):
            kill_worker()
        return send()

    chat.say("b")
    with cloud.intercept(die_before_recording_it), pytest.raises(Crash):
        cloud.drain()
    app.runs.cancel(holder)
    cloud.advance("3h")
    assert chat.by_run == ["a", "b"]


def test_cancelling_the_next_run_before_it_starts_loses_no_later_message(app, cloud, on_conflict):
    chat = Chat(app, on_conflict)
    chat.closing_takes = 60
    holder, *_ = chat.say("a b. c d")
    cloud.drain()
    app.runs.cancel(holder)
    relay(cloud)
    work(cloud)
    (unstarted,) = [run for run in app.runs.list("chat", "queued") if run.input.payload["text"] == "c"]
    app.runs.cancel(unstarted.id)
    cloud.advance("2h")
    assert chat.by_run == ["a b.", "d"]


def test_a_failed_holder_keeps_what_it_took_for_its_retry(app, cloud, on_conflict):
    chat = Chat(app, on_conflict)
    chat.broken = {"b"}
    holder, _ = chat.say("a b")
    cloud.drain()
    chat.broken.clear()
    app.runs.retry(holder)
    chat.say("c. d")
    cloud.advance("2h")
    assert chat.by_run == ["a b c.", "d"]


def test_a_bug_above_the_wait_costs_neither_the_retry_nor_the_message(app, cloud, on_conflict):
    chat = Chat(app, on_conflict)
    (holder,) = chat.say("a")
    cloud.drain()
    with patch.object(chat, "body", lambda *_: {}["typo"]):
        chat.say("b")
        cloud.drain()
    app.runs.retry(holder)
    cloud.advance("2h")
    assert chat.by_run == ["a b"]


def test_a_failed_holder_leaves_the_messages_after_the_one_that_it_failed_on(app, cloud, on_conflict):
    chat = Chat(app, on_conflict)
    chat.broken = {"b"}
    holder, *_ = chat.say("a b c d")
    cloud.advance("2h")
    assert chat.by_run == ["a", "c d"]
    with pytest.raises(RunError, match="has since had its key"):
        app.runs.retry(holder)


def test_the_next_run_has_its_whole_timeout(app, cloud):
    chat = Chat(app, "skip", timeout="10m")
    chat.closing_takes = 3600
    chat.say("a b. c")
    cloud.advance("19m")
    assert (chat.by_run, chat.statuses["waiting"]) == (["a b.", "c"], 1)


@pytest.mark.parametrize("wait", [plainly, in_a_child])
@pytest.mark.parametrize("pause", ["0s", "5m"])
def test_successors_count_as_one_holder(app, cloud, on_conflict, pause, wait):
    chat = Chat(app, on_conflict, wait)
    chat.while_closing = ["e"]
    for text in ["a", "b", "more", "c", "more", "d."]:
        chat.say(text)
        cloud.advance(pause)
    cloud.advance("2h")
    assert chat.by_run == ["a b more", "c more", "d.", "e"]
    assert_nothing_is_left(cloud)


def test_a_race_loser_that_only_received_a_message_leaves_it(app, cloud, on_conflict):
    def wait(step, chat):
        def answer(step):
            plainly(step, chat)
            step.sleep("think", "1m")
            step.run("never", int)

        step.race("race", {"message": answer, "left": lambda step: step.wait_for_event("left", "left")})

    chat = Chat(app, on_conflict, wait)
    chat.say("a b.")
    cloud.drain()
    app.emit("left")
    cloud.advance("2h")
    assert chat.by_run == ["a", "b."]


def test_a_branch_that_answered_a_message_has_taken_it_though_it_never_returned(app, cloud, on_conflict):
    def wait(step, match):
        def answer(step):
            step.run("reply", chat.reply, step.run_id, plainly(step, match).payload["text"])
            step.sleep("for ever", "1w")

        step.race("race", {"message": answer, "idle": lambda step: step.sleep("idle", "1m")})

    chat = Chat(app, on_conflict, wait)
    chat.say("a b c.")
    cloud.advance("2h")
    assert chat.by_run == ["a b", "c."]


def test_the_next_run_gets_nothing_that_an_earlier_one_took_past_it(app, cloud, on_conflict):
    message = app.signal("message")

    def wait(step, match):
        source = message if len(chat.by_run) > 1 else message.when(lambda payload: payload["text"] != "odd")
        return step.wait_for_event("next", source, match=match, timeout="1h")

    chat = Chat(app, on_conflict, wait)
    chat.say("a odd b c. d")
    cloud.advance("3h")
    assert chat.by_run == ["a b c.", "odd d"]


def test_an_event_that_no_wait_matched_is_skipped_or_queued_as_any_other(app, cloud, on_conflict):
    chat = Chat(app, on_conflict, lambda step, chat: plainly(step, chat | {"text": "b"}))
    chat.say("a other b")
    cloud.advance("3h")
    assert chat.by_run == {"skip": ["a b"], "queue": ["a b", "other"]}[on_conflict]


def test_a_holder_may_wait_on_any_number_of_matches(app, cloud, on_conflict):
    numbers = []

    def wait(step, chat):
        return plainly(step, chat | {"text": numbers.pop(0)}) if numbers else None

    class Counting(Chat):
        def body(self, step, event):
            numbers[:] = map(str, range(1, 30)) if event.payload["text"] == "0" else []
            super().body(step, event)

    chat = Counting(app, on_conflict, wait)
    chat.while_closing = ["29"]
    chat.say(texts := " ".join(map(str, range(30))))
    cloud.advance("2h")
    assert chat.by_run == [texts, "29"]
    assert max(len(str(run.get("awaited"))) for run in items(cloud, "run")) < 2500


def test_an_event_that_the_trigger_refuses_starts_no_run_later_either(app, cloud, on_conflict):
    chat = Chat(app, on_conflict, on=app.signal("message").when(lambda payload: payload["text"] != "noise"))
    chat.say("a b. noise c.")
    cloud.advance("2h")
    assert chat.by_run == ["a b.", "c."]


def test_an_emitter_that_does_not_know_the_workflow_changes_nothing(app, cloud, on_conflict):
    chat = Chat(app, on_conflict)
    chat.say("a")
    cloud.drain()
    for text in ("b.", "c"):
        App("test").emit("message", MINE | {"text": text})
    cloud.advance("2h")
    assert chat.by_run == ["a b.", "c"]


def test_a_run_that_was_queued_by_hand_gets_nothing_that_the_holder_took(app, cloud):
    chat = Chat(app, "queue")
    chat.say("a")
    chat.workflow.trigger()
    chat.say("b. c")
    cloud.advance("2h")
    assert chat.by_run == ["a b.", "c"]


@pytest.mark.parametrize("has_chatted_before", [False, True])
@pytest.mark.parametrize("quick", ["b", "b."])
def test_a_message_that_commits_after_a_later_one_is_handled_once(app, cloud, on_conflict, has_chatted_before, quick):
    chat = Chat(app, on_conflict)
    if has_chatted_before:
        chat.say("hello bye.")
        cloud.advance("1h")
        chat.replies.clear()

    overtaken = []

    def overtake(request, send):
        if request.operation == "TransactWriteItems" and not overtaken:
            overtaken.append(True)
            chat.say(quick)
            cloud.drain()
        return send()

    with cloud.intercept(overtake):
        chat.say("a")
    cloud.advance("3h")
    has_never_waited = quick == "b." and not has_chatted_before
    assert chat.by_run == ([quick] if has_never_waited and on_conflict == "skip" else [quick, "a"])


def work_except_on(cloud, run_ids):
    """Run the workers until only these runs have work left. Returns their messages."""
    held_back = []
    while True:
        relay(cloud)
        if not (messages := cloud.take_messages()):
            return held_back
        for message in messages:
            if any(run_id in message["body"] for run_id in run_ids):
                held_back.append(message)
            else:
                cloud.invoke("worker", {"Records": [message]})


def test_a_message_that_commits_just_after_the_holders_end_goes_before_a_later_one(app, cloud):
    chat = Chat(app, "skip")
    chat.closing_takes = 600
    holder, _ = chat.say("a b.")
    cloud.advance("2m")

    def end_the_holder_first(request, send):
        if request.operation == "TransactWriteItems" and not ended:
            ended.append(holder)
            app.runs.cancel(holder)
            cloud.drain()
        return send()

    ended = []
    with cloud.intercept(end_the_holder_first):
        slow = chat.say("c")
    cloud.skip("1s")
    chat.say("d")
    cloud.invoke("worker", {"Records": work_except_on(cloud, slow)})
    cloud.advance("3h")
    assert chat.by_run == ["a b.", "c d"]
    assert_nothing_is_left(cloud)


def test_a_message_is_not_skipped_for_a_run_whose_own_message_was_taken(app, cloud):
    class TalkingToItself(Chat):
        def reply(self, run_id, text):
            super().reply(run_id, text)
            if text == "a":
                slow.extend(self.say("b."))

    slow, chat = [], TalkingToItself(app, "skip")
    chat.say("a")
    held_back = work_except_on(cloud, slow)
    cloud.skip("1s")
    chat.say("c")
    held_back += work_except_on(cloud, slow)
    cloud.invoke("worker", {"Records": held_back})
    cloud.advance("3h")
    assert chat.by_run == ["a b.", "c"]
    assert_nothing_is_left(cloud)


def test_a_task_that_was_cancelled_before_it_got_its_message_leaves_it(app, cloud, on_conflict):
    seen = []

    @app.workflow("chat", on="message", key=lambda _: "k", on_conflict=on_conflict)
    async def chat(step, event):
        while True:
            await step.run("reply", seen.append, event.payload)
            idle = asyncio.create_task(step.sleep("idle", "1h"))
            message = asyncio.create_task(step.wait_for_event("next", "message"))
            await idle
            if not message.done():
                message.cancel()
                return await step.run("close", int)
            event = message.result()

    app.emit("message", "a")
    app.emit("message", "b")
    cloud.advance("90m")
    cloud.skip("1h")
    app.emit("message", "c")
    cloud.advance("1d")
    assert seen == ["a", "b", "c"]


def delegating(app, on_conflict, then=None):
    """A chat whose first wait is a child that answers messages itself. `then` stands for its other waits."""

    def wait(step, match):
        if step.run_id == first_holder.setdefault("id", step.run_id):
            return (then or (lambda step, _: step.invoke("talk", WORKFLOWS["talk"])))(step, match)
        return plainly(step, match)

    @app.workflow("talk", retries=0)
    def talk(step, _):
        while event := plainly(step, MINE):
            text = event.payload["text"]
            step.run("reply", chat.reply, "child", text)
            if text == "on":
                step.continue_as_new()
            if text == "bye":
                return

    WORKFLOWS["talk"] = talk
    first_holder, chat = {}, Chat(app, on_conflict, wait)
    return chat


def test_a_child_and_its_successors_answer_for_the_holder(app, cloud, on_conflict):
    chat = delegating(app, on_conflict)
    chat.say("a b on c on")
    cloud.advance("5m")
    chat.say("d bye e f")
    cloud.advance("3h")
    assert chat.by_run == ["a", "b on c on d bye", "e f"]
    assert_nothing_is_left(cloud)


@pytest.mark.parametrize("ending", ["completes", "fails", "is cancelled", "loses a race"])
@pytest.mark.parametrize("next_wait", [plainly, in_a_child])
def test_the_holder_goes_on_from_where_a_child_left_off(app, cloud, on_conflict, ending, next_wait):
    def then(step, match):
        with suppress(CruxError):
            step.race(
                "race",
                {"talk": lambda s: s.invoke("talk", WORKFLOWS["talk"]), "idle": lambda s: s.sleep("idle", "10m")},
            )
        while event := next_wait(step, match):
            step.run("reply", chat.reply, "after", event.payload["text"])

    chat = delegating(app, on_conflict, then)
    chat.broken = {"poison"}
    chat.say({"completes": "a b bye c", "fails": "a b poison c"}.get(ending, "a b"))
    cloud.advance("1m")
    if ending == "is cancelled":
        app.runs.cancel(next(iter(app.runs.list("talk"))).id)
    cloud.advance("15m")
    chat.say("d" if ending in ("completes", "fails") else "c d")
    cloud.advance("3h")
    assert chat.by_run == ["a", "b bye" if ending == "completes" else "b", "c d"]


def test_a_child_that_only_received_a_message_for_a_race_loser_leaves_it(app, cloud, on_conflict):
    def wait(step, chat):
        def think(step):
            in_a_child(step, chat)
            step.sleep("think", "1h")

        step.race("race", {"message": think, "idle": lambda step: step.sleep("idle", "1m")})

    chat = Chat(app, on_conflict, wait)
    chat.say("a b.")
    cloud.advance("2h")
    assert chat.by_run == ["a", "b."]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_child_that_is_slow_to_stop_leaves_its_message_for_the_next_wait(app, cloud, on_conflict, is_async):
    seen = []

    def undo(_):
        if current_attempt().number == 1:
            raise ConnectionError

    @app.workflow("slow")
    def slow(step, _):
        step.run("book", int, undo=undo)
        plainly(step, MINE)
        step.sleep("think", "1h")

    def body(step, event):
        step.race("race", {"slow": lambda s: s.invoke("slow", slow), "idle": lambda s: s.sleep("idle", "1m")})
        while event := plainly(step, MINE):
            step.run("reply", seen.append, event.payload["text"])

    async def async_body(step, event):
        child = asyncio.create_task(step.invoke("slow", slow))
        await step.sleep("idle", "1m")
        child.cancel()
        while event := await plainly(step, MINE):
            await step.run("reply", seen.append, event.payload["text"])

    app.workflow("chat", on="message", key=Chat.key_of, on_conflict=on_conflict)(async_body if is_async else body)
    for text in "abc":
        app.emit("message", MINE | {"text": text})
    cloud.advance("10m")
    assert seen == ["b", "c"]
    cloud.advance("3h")
    assert Counter(run.status for run in app.runs.list("chat")) == {"completed": 1, "skipped": 2}


def test_a_cancelled_holder_keeps_what_its_child_answered(app, cloud, on_conflict):
    chat = delegating(app, on_conflict)
    holder, *_ = chat.say("a b on c")
    cloud.drain()
    chat.say("d")
    app.runs.cancel(holder)
    cloud.advance("3h")
    assert chat.by_run == ["a", "b on c", "d"]


@pytest.mark.parametrize("is_retried", [False, True])
def test_a_child_takes_no_message_while_its_holder_has_ended(app, cloud, on_conflict, is_retried):
    def then(step, _):
        step.race("race", {"talk": lambda step: step.invoke("talk", WORKFLOWS["talk"]), "other": other})

    def other(step):
        step.sleep("a while", "1m")
        bugs and {}["typo"]
        step.sleep("longer", "2h")

    bugs, chat = [True], delegating(app, on_conflict, then)
    holder, _ = chat.say("a b")
    cloud.advance("5m")
    assert (app.runs.get(holder).status, [run.status for run in app.runs.list("talk")]) == ("failed", ["waiting"])
    if is_retried:
        bugs.clear()
        app.runs.retry(holder)
    chat.say("c d")
    cloud.advance("3h")
    assert chat.by_run == (["a", "b c d"] if is_retried else ["a", "b", "c d"])


def test_a_child_may_take_more_messages_than_its_step_lists(app, cloud, on_conflict):
    def then(step, match):
        step.invoke("talk", WORKFLOWS["talk"])
        step.run("reply", chat.reply, "after", plainly(step, match).payload["text"])

    chat = delegating(app, on_conflict, then)
    with patch("crux_cloud._workflows.keys.lending._MAX_LISTED", 2):
        chat.say("a b c d bye e")
        cloud.advance("3h")
    assert chat.by_run == ["a", "b c d bye", "e"]


def test_an_async_child_may_wait_in_a_task(app, cloud, on_conflict):
    @app.workflow("task")
    async def task(step, _):
        async def wait():
            return await plainly(step, MINE)

        event = await asyncio.create_task(wait())
        return event and event.payload

    def wait(step, _):
        payload = step.invoke("task", task)
        return payload and SimpleNamespace(payload=payload)

    chat = Chat(app, on_conflict, wait)
    chat.say("a b c. d")
    cloud.advance("3h")
    assert chat.by_run == ["a b c.", "d"]


def test_the_child_of_a_run_without_a_key_pays_nothing(on_conflict):
    def requests(*, as_if_it_could_not):
        Chat(app := App("test"), on_conflict)
        parent = app.workflow("parent")(lambda step, _: in_a_grandchild(step, MINE))
        if as_if_it_could_not:
            runtime_of(app).bus.consumers.keyed_triggers.clear()
        with LocalCloud(app) as cloud, cloud.record() as recorded:
            run = parent.trigger()
            cloud.advance("61m")
            assert app.runs.get(run.id).status == "completed"
        return Counter(each.operation for each in recorded if "Item" in each.operation)

    assert requests(as_if_it_could_not=False) == requests(as_if_it_could_not=True)


def test_a_holder_from_a_release_that_left_no_marks_repeats_nothing(app, cloud):
    chat = Chat(app, "skip")
    with patch.dict(runtime_of(app).bus.consumers.keyed_triggers, clear=True):
        for text in ("a", "b", "more", "c"):
            chat.say(text)
            cloud.advance("5m")
    chat.say("d. e")
    cloud.advance("2h")
    assert chat.by_run == ["a b more", "c d.", "e"]


@pytest.mark.parametrize("waits_for", [None, "other", "message"])
def test_a_workflow_that_never_waits_for_its_trigger_pays_nothing(on_conflict, waits_for):
    def requests(*, as_if_it_could_not):
        message = (app := App("test")).signal("message")

        @app.workflow("w", on=message.when(kind="new"), key=lambda _: "k", on_conflict=on_conflict)
        def body(step, _):
            if waits_for:
                step.wait_for_event("wait", waits_for, match={"kind": "done"}, timeout="1m")

        if as_if_it_could_not:
            runtime_of(app).bus.consumers.keyed_triggers.clear()
        with LocalCloud(app) as cloud, cloud.record() as recorded:
            ids = [app.emit("message", {"kind": "new"}).run_ids[0] for _ in range(3)]
            cloud.advance("5m")
            statuses = [app.runs.get(id).status for id in ids]
        return statuses, Counter(request.operation for request in recorded)

    statuses, operations = requests(as_if_it_could_not=False)
    assert statuses == ["completed", *["skipped" if on_conflict == "skip" else "completed"] * 2]
    assert operations == requests(as_if_it_could_not=True)[1]


@pytest.mark.parametrize("texts", ["a", "a b."])
def test_a_message_costs_the_same_however_many_there_are(app, cloud, on_conflict, texts):
    chat, costs = Chat(app, on_conflict), []
    for count in (10, 40):
        before = cloud.cost()
        chat.say(" ".join([texts] * count), chat=str(count))
        cloud.advance("5m")
        units = (cloud.cost() - before).units
        costs.append((units["read units"] / count, sum(n for unit, n in units.items() if "write" in unit) / count))
    assert all(many < 1.3 * few for few, many in zip(*costs, strict=True))
    assert len(chat.replies) == 50 * len(texts.split())


@pytest.mark.parametrize("seed", range(6))
def test_the_same_under_faults(app, local_cloud, on_conflict, seed):
    chat = Chat(app, on_conflict, [plainly, in_a_race, in_a_child][seed % 3])
    cloud = local_cloud(app, faults=Faults(seed=seed, lost_record=0.1, lost_message=0.1))
    texts = ["a b c.", "d e more", "f. g h.", "i j"]
    for each in texts:
        chat.say(each)
        cloud.advance("20s")
    cloud.advance("3d")
    assert " ".join(chat.by_run) == " ".join(texts)
