"""For each safeguard, a scripted interleaving in which it alone keeps a promise.

A script returns what it saw. None depends on a seed, or on how many requests the engine makes.
"""

from contextlib import nullcontext

import pytest

from crux_cloud import App, Batch, Debounce
from crux_cloud.testing import LocalCloud
from tests.flow.interference import wake_ups_lost
from tests.soak.safeguards import Safeguard, without
from tests.support import Crash, answer_lost, before_request, conflict, crash, failing, kind_of, relay, work


def queued_wait(app, cloud, timeout=None):
    """A run that a worker is about to take, and that will then wait. Its shape is already in use."""

    @app.workflow("w")
    def body(step, key):
        event = step.wait_for_event("w", "e", match={"key": key}, timeout=timeout)
        return event.payload["n"] if event else "timed out"

    body.trigger("another")
    cloud.advance("2m")
    run = body.trigger("k")
    relay(cloud)
    return run


def just_before_the_commit(cloud, function, action):
    return failing(cloud, "TransactWriteItems", lambda _, send: [action(), send()][1], function=function)


def arm_just_after_an_event(app, cloud, then=lambda: None):
    with just_before_the_commit(cloud, "worker", lambda: [app.emit("e", {"key": "k", "n": 1}), then()]):
        work(cloud)


def an_emit_misses_a_waiter_that_has_been_checked(app, cloud):
    run = queued_wait(app, cloud)
    with just_before_the_commit(cloud, None, cloud.drain):
        app.emit("e", {"key": "k", "n": 1})
    cloud.drain()
    return app.runs.get(run.id).output


def a_scan_misses_an_event_that_has_been_checked(app, cloud):
    run = queued_wait(app, cloud)
    arm_just_after_an_event(app, cloud, then=lambda: relay(cloud))
    cloud.drain()
    return app.runs.get(run.id).output


def a_second_event_finds_a_waiter_that_missed_the_first(app, cloud):
    run = queued_wait(app, cloud)
    arm_just_after_an_event(app, cloud)
    app.emit("e", {"key": "k", "n": 2})
    cloud.drain()
    return app.runs.get(run.id).output


def a_deadline_passes_with_a_missed_event_unchecked(app, cloud):
    run = queued_wait(app, cloud, timeout="1m")
    arm_just_after_an_event(app, cloud)
    cloud.invoke("relay", {"Records": [record for record in cloud.take_records() if kind_of(record) == "run"]})
    cloud.advance("1m")
    return app.runs.get(run.id).output


def a_run_is_woken_while_its_worker_is_in_another_branch(app, cloud):
    went_on = []

    def emit_and_wait(step):
        step.sleep("until the other is armed", "1m")
        step.run("emit", app.emit, "e")
        step.wait_for_event("w", "never")

    def wait(step):
        step.wait_for_event("w", "e")
        step.run("go on", went_on.append, True)

    app.workflow("w")(lambda step, _: step.all("all", [wait, emit_and_wait], limit=1)).trigger()
    cloud.advance("5m")
    return went_on


def a_frozen_worker_records_a_step_after_its_successor(app, cloud):
    results = ["frozen", "successor"]
    run = app.workflow("w")(
        lambda step, _: [step.run("s", results.pop, 0), step.wait_for_event("w", "never")]
    ).trigger()
    with failing(cloud, "PutItem", lambda _, send: cloud.advance("1h") or send(), function="worker"):
        cloud.drain()
    return app.runs.get(run.id).steps[0].result


def all_word_of_a_new_run_is_lost(app, cloud):
    run = app.workflow("w")(lambda step, _: None).trigger()
    cloud.take_records()
    cloud.take_messages()
    cloud.advance("1h")
    return app.runs.get(run.id).status


def a_long_timers_message_is_lost(app, cloud):
    run = app.workflow("w")(lambda step, _: step.sleep("nap", "1h")).trigger()
    cloud.advance("59m")
    cloud.skip("1m")
    assert cloud.take_messages()
    cloud.advance("1h")
    return app.runs.get(run.id).status


def a_worker_dies_with_the_news_of_an_answer(app, cloud):
    tokens = []

    @app.workflow("w")
    def body(step, _):
        tokens.append((question := step.question("q")).token)
        return step.wait_for_answer("a", question).value

    run = body.trigger()
    cloud.drain()
    app.answer(tokens[0], "yes")
    with pytest.raises(Crash), before_request(cloud, 1, "worker", crash):
        cloud.drain()
    cloud.advance("1d")
    return app.runs.get(run.id).output


def an_emit_loses_its_answer_and_then_conflicts(app, cloud):
    faults = [answer_lost, conflict]
    with failing(cloud, "TransactWriteItems", lambda request, send: faults.pop(0)(request, send), times=2):
        app.emit("e")
    return len(list(app.events.list("e")))


def holding_the_only_slot(app):
    """Its runs note their start, and end at the event of their input's name."""
    started = []

    @app.workflow("w", limit=app.limit("l", concurrency=1))
    def body(step, name):
        step.run("start", started.append, name)
        step.wait_for_event("end", name)

    return body, started


def just_before_a_ticket(cloud, action):
    def interceptor(request, send):
        if request.params.get("Item", {}).get("kind") == {"S": "ticket"} and not done:
            done.append(request)
            return action(send)
        return send()

    done = []
    return cloud.intercept(interceptor)


def two_runs_find_the_same_slot_free(app, cloud):
    workflow, started = holding_the_only_slot(app)
    workflow.trigger("slow")
    with just_before_a_ticket(cloud, lambda send: [workflow.trigger("quick"), cloud.drain(), send()][-1]):
        cloud.drain()
    return started


def a_slot_comes_free_as_a_run_joins_its_line(app, cloud):
    workflow, started = holding_the_only_slot(app)
    workflow.trigger("first")
    cloud.drain()
    workflow.trigger("second")
    with just_before_a_ticket(cloud, lambda send: [app.emit("first"), cloud.drain(), send()][-1]):
        cloud.drain()
    return started


def holding_one_of_two_slots(app, cloud):
    limit, started = app.limit("l", concurrency=2), []
    workflow = app.workflow("w", limit=limit)(lambda step, name: started.append(name) or step.sleep("nap", "1h"))
    workflow.trigger("first")
    cloud.drain()
    workflow.trigger("second")
    return limit, started


def a_limit_is_lowered_just_after_a_worker_found_it_had_no_override(app, cloud):
    limit, started = holding_one_of_two_slots(app, cloud)
    limit.set(concurrency=1)
    cloud.drain()
    return started


def a_limit_is_lowered_while_a_worker_is_slow_to_take_its_slot(app, cloud):
    limit, started = holding_one_of_two_slots(app, cloud)
    with just_before_a_ticket(cloud, lambda send: [limit.set(concurrency=1), cloud.skip("6s"), send()][-1]):
        cloud.drain()
    return started


def a_ticket_is_put_back_by_a_write_that_comes_late(app, cloud):
    workflow, started = holding_the_only_slot(app)
    late = []
    workflow.trigger("first")
    app.emit("first")
    with just_before_a_ticket(cloud, lambda send: late.append(send) or send()):
        cloud.drain()
    late[0]()
    workflow.trigger("second")
    cloud.advance("1h")
    return started


def a_run_is_called_up_and_never_hears_of_it(app, cloud):
    workflow, started = holding_the_only_slot(app)
    workflow.trigger("first")
    cloud.drain()
    second = workflow.trigger("second")
    cloud.drain()
    with wake_ups_lost(cloud, second):
        app.emit("first")
        cloud.drain()
    cloud.advance("1h")
    return started


def a_worker_is_slow_after_it_has_reserved_a_start(app, cloud):
    times = []
    workflow = app.workflow("w", limit=app.limit("l", rate="1/m"))(lambda step, _: times.append(cloud.now))

    def slow_answer(request, send):
        reply = send()
        if "next_start" in request.params.get("UpdateExpression", "") and not was_slow:
            was_slow.append(cloud.skip("59s"))
        return reply

    was_slow = []
    workflow.trigger()
    workflow.trigger()
    with cloud.intercept(slow_answer):
        cloud.advance("1h")
    return (times[1] - times[0]).seconds


def the_stream_repeats_an_event_whose_emitter_knew_of_no_batch(app, cloud):
    app.workflow("w", on="e", batch=Batch(1, "1h"))(lambda step, events: None)
    App("older").emit("e")
    records = cloud.take_records()
    for _ in range(2):
        cloud.invoke("relay", {"Records": records})
        cloud.drain()
    return len(list(app.runs.list()))


def an_older_event_commits_after_a_debounce_has_run(app, cloud):
    app.workflow("w", on="e", debounce=Debounce("1s"))(lambda step, event: event.payload)
    with just_before_the_commit(cloud, None, lambda: [app.emit("e", "newer"), cloud.advance("5s")]):
        app.emit("e", "older")
    cloud.advance("1m")
    return sorted(run.output for run in app.runs.list())


def the_newer_run_of_a_key_reaches_a_worker_first(app, cloud):
    workflow = app.workflow("w", key=lambda _: "k")(lambda step, _: step.sleep("nap", "1m"))
    runs = [workflow.trigger(), workflow.trigger()]
    relay(cloud)
    cloud.invoke("worker", {"Records": cloud.take_messages()[::-1]})
    return [app.runs.get(run.id).status for run in runs]


# The script, what it sees with the safeguard, and what it sees without.
SCRIPTS = {
    "reconcile-events": (an_emit_misses_a_waiter_that_has_been_checked, 1, None),
    "reconcile-waiters": (a_scan_misses_an_event_that_has_been_checked, 1, None),
    "seen-check": (a_second_event_finds_a_waiter_that_missed_the_first, 1, 2),
    "scan-before-timeout": (a_deadline_passes_with_a_missed_event_unchecked, 1, "timed out"),
    "suspend-guard": (a_run_is_woken_while_its_worker_is_in_another_branch, [True], []),
    "first-writer-wins": (a_frozen_worker_records_a_step_after_its_successor, "successor", "frozen"),
    "watchdog": (all_word_of_a_new_run_is_lost, "completed", "queued"),
    "second-walk": (a_long_timers_message_is_lost, "completed", "waiting"),
    "put-back": (a_worker_dies_with_the_news_of_an_answer, "yes", None),
    "count-holders": (two_runs_find_the_same_slot_free, ["quick"], ["quick", "slow"]),
    "call-on-queuing": (a_slot_comes_free_as_a_run_joins_its_line, ["first", "second"], ["first"]),
    "announce-overrides": (
        a_limit_is_lowered_just_after_a_worker_found_it_had_no_override,
        ["first"],
        ["first", "second"],
    ),
    "recheck-overrides": (a_limit_is_lowered_while_a_worker_is_slow_to_take_its_slot, ["first"], ["first", "second"]),
    "audit-lines": (a_ticket_is_put_back_by_a_write_that_comes_late, ["first", "second"], ["first"]),
    "rouse-holders": (a_run_is_called_up_and_never_hears_of_it, ["first", "second"], ["first"]),
    "start-on-time": (a_worker_is_slow_after_it_has_reserved_a_start, 60, 1),
    "bundle-once": (the_stream_repeats_an_event_whose_emitter_knew_of_no_batch, 1, 2),
    "newest-wins": (an_older_event_commits_after_a_debounce_has_run, ["newer"], ["newer", "older"]),
    "arrivals": (the_newer_run_of_a_key_reaches_a_worker_first, ["waiting", "skipped"], ["skipped", "waiting"]),
    "same-id-retry": (an_emit_loses_its_answer_and_then_conflicts, 1, 2),
}


@pytest.mark.parametrize("safeguard", Safeguard)
@pytest.mark.parametrize("is_on", [True, False], ids=["on", "off"])
def test_a_promise_rests_on_each_safeguard(safeguard, is_on):
    script, kept, broken = SCRIPTS[safeguard]
    with nullcontext() if is_on else without(safeguard), LocalCloud(app := App("test")) as cloud:
        assert script(app, cloud) == (kept if is_on else broken)
