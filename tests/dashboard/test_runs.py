"""What the pages say of runs is so, and an operator can act on them."""

import re
import threading

from playwright.sync_api import expect

from tests.dashboard.using import answered_late, card, confirm, has_status, press, search
from tests.support import make_newer


def test_the_first_page_charts_a_sample_with_what_is_stuck_held_back_and_given_up_on(app, live, page, visit):
    divide = app.workflow("divide", retries=0)(
        lambda step, by: step.sleep("nap", by or 1) or step.run("s", divmod, 1, by)
    )
    limited = app.workflow("limited", limit=app.limit("l", concurrency=1))(lambda step, _: step.sleep("nap", "9d"))
    stuck = app.workflow("changed")(lambda step, _: step.sleep("nap", "10m")).trigger()
    app.subscriber("audit", on="e")(lambda event: 1 / 0)
    failed, *_ = [divide.trigger(by) for by in (0, 30, 60)], [limited.trigger() for _ in range(3)], app.emit("e")
    live.drain()
    make_newer(live, f"run#{stuck.id}", "s#0001")
    live.deploy(app)
    live.advance("1h")
    visit("")
    expect(page.get_by_text("This is a sample")).to_be_visible()
    expect(page.locator(".notice")).to_contain_text("1 dead letter")
    expect(card(page, "divide").locator(".legend .badge")).to_have_text(["2 completed", "1 failed"])
    expect(card(page, "limited")).to_contain_text("2 held back")
    expect(card(page, "changed")).to_contain_text("1 stuck")
    heights = [bar.bounding_box()["height"] for bar in card(page, "divide").locator(".bars span").all()]
    assert heights[0] < heights[1] < heights[2]
    card(page, "divide").locator(".bars a").first.click()
    expect(page.locator("code.whole")).to_have_text(failed[0].id)


def test_a_wait_that_timed_out_and_a_branch_that_raised_are_not_shown_as_completed(app, live, page, visit):
    def branch(number):
        return lambda step: step.run("fetch", int) + 1 / (number - 17)

    @app.workflow("w")
    def body(step, _):
        step.wait_for_event("paid", "never", timeout=1)
        step.all("pages", [*map(branch, range(40)), lambda step: {}["no step"]])

    run = body.trigger()
    live.advance("1m")
    visit(f"run?id={run.id}")
    expect(page.locator("[data-key='step paid'] .badge")).to_have_text("timed out")
    expect(card(page, "Why it failed")).to_contain_text("Branch 17 of 'pages'")
    row = page.locator("[data-key='branch pages[17]']")
    expect(row).to_contain_text("raised ZeroDivisionError")
    expect(row.locator(".badge")).to_have_text("failed")
    expect(page.get_by_text("41 branches, 2 failed")).to_be_visible()

    for text, rows in [("paid wait for event timed out", 1), ("[17] fetch run", 1), ("completed fetch", 40)]:
        page.get_by_label("Filter steps").fill(text)
        expect(page.locator(".step")).to_have_count(rows)


def test_a_run_in_a_slow_step_says_what_it_is_doing(app, live, page, visit):
    may_end = [threading.Event(), threading.Event()]
    body = app.workflow("w")(lambda step, _: [step.run(f"slow-{at}", it.wait, 60) for at, it in enumerate(may_end)])
    visit("runs")
    body.trigger()
    page.locator("tbody a").click()
    for event, told in zip(may_end, ("its first step", "what comes after slow-0"), strict=True):
        expect(card(page, "Timeline")).to_contain_text(f"A worker is on {told}")
        event.set()
    has_status(page, "completed")


def test_the_list_tells_runs_apart_and_a_search_is_always_current(app, page, visit):
    ship = app.workflow("ship", key=lambda order: order["id"])(lambda step, it: step.wait_for_event("w", "go").payload)
    app.machine("parcel", initial="a", states={"a": {}}).create("o-1")
    run = ship.trigger({"id": "o-1", "to": "Oslo"})
    visit("runs")
    expect(page.locator("tbody tr")).to_contain_text(['o-1waiting{"id":"o-1","to":"Oslo"}'])
    search(page, run.id[-6:])
    expect(card(page, "Runs")).to_contain_text("waiting")

    app.emit("go", "shipped")
    app.runs.wait(run.id)
    search(page, run.id[-6:])
    expect(card(page, "Runs").locator("td.outcome")).to_have_text('"shipped"')
    search(page, "o-1")
    card(page, "Machines").get_by_role("link").click()
    has_status(page, "a")


def test_a_failed_child_follows_a_retry_from_elsewhere_and_points_to_its_parent(app, page, visit):
    broken = [True]
    child = app.workflow("child", retries=0)(lambda step, _: step.run("s", lambda: 1 / 0 if broken else step.run_id))
    parent = app.workflow("parent")(lambda step, _: step.invoke("c", child)).trigger()
    visit(f"run?id={parent.id}")
    card(page, "Why it failed").get_by_role("link").first.click()
    expect(page.locator("h1")).to_have_text("childfailed")

    broken.clear()
    (run,) = app.runs.list("child")
    app.runs.retry(run.id)
    has_status(page, "completed")
    expect(card(page, "Output").get_by_role("link")).to_have_text(run.id)
    page.locator(".notice", has_text="needs a retry of its own").get_by_role("link").click()
    expect(page.locator("h1")).to_have_text("parentfailed")


def test_back_finds_the_place_and_the_filter_again(app, page, visit):
    child = app.workflow("child")(lambda step, _: None)
    body = app.workflow("w")(lambda step, _: [step.run("s", int) for _ in range(16)] and step.invoke("c", child))
    run, idle = body.trigger(), app.workflow("idle")(lambda step, _: None)
    oldest, *_ = [idle.trigger() for _ in range(30)]
    visit("runs?workflow=idle")
    link = page.locator(f"[data-key='{oldest.id}'] a")
    link.scroll_into_view_if_needed()
    place = link.bounding_box()["y"]
    link.click()
    has_status(page, "completed")
    page.go_back()
    expect(link).to_be_in_viewport()
    assert (link.bounding_box()["y"], page.get_by_label("Workflow").input_value()) == (place, "idle")

    visit(f"run?id={run.id}")
    page.get_by_label("Filter steps").fill("invoke")
    page.locator(".step").get_by_role("link").click()
    expect(page.locator("h1")).to_contain_text("child")
    page.go_back()
    expect(page.get_by_label("Filter steps")).to_have_value("invoke")
    expect(page.locator(".step")).to_have_count(1)


def test_a_run_is_started_its_question_answered_and_its_generations_listed(app, page, visit):
    @app.workflow("approve")
    def approve(step, given):
        if given["round"] == 2:
            return given
        return step.continue_as_new({"round": 2, "said": step.wait_for_answer("a", step.question("may-i")).value})

    visit("runs")
    press(page, "Start a run")
    page.get_by_label("Input").fill('{"round": 1}')
    confirm(page, "Start")
    page.locator(".toast a").click()
    press(card(page, "Open questions"), "Answer")
    page.get_by_label("Value").fill("1.0")
    confirm(page, "Answer")
    card(page, "Generations").get_by_role("link", name="approve").click()
    expect(card(page, "Output")).to_contain_text('"said": 1.0')
    expect(card(page, "Generations").locator("td.generation")).to_have_text([re.compile("approve"), "This run"])


def test_runs_are_retried_and_cancelled_by_a_filter(app, page, visit):
    broken = [True]

    def body(step, _):
        step.run("s", lambda: 1 / 0 if broken else 1)
        step.sleep("nap", "1d")

    chosen, other = (app.workflow(name, retries=0)(body) for name in ("chosen", "other"))
    runs = [chosen.trigger(), chosen.trigger(), other.trigger()]
    visit("runs?workflow=chosen&status=failed")
    broken.clear()
    press(page, "Retry all")
    confirm(page, "Retry 2 runs")
    visit("runs?workflow=chosen")
    press(page, "Cancel all")
    confirm(page, "Cancel 2 runs")
    assert [app.runs.get(run.id).status for run in runs] == ["cancelled", "cancelled", "failed"]


def test_a_refusal_is_seen_in_a_short_window_and_after_escape(page, visit):
    page.set_viewport_size({"width": 800, "height": 300})
    visit("runs")
    press(page, "Emit event")
    page.get_by_label("Name", exact=True).fill("a b")
    page.keyboard.press("Enter")
    # The alert is there, empty, before the answer comes.
    expect(page.get_by_role("alert").filter(has_text="'a b' is refused")).to_be_in_viewport(ratio=0.9)

    with answered_late("emit"):
        page.keyboard.press("Enter")
        page.keyboard.press("Escape")
        expect(page.get_by_role("dialog")).to_have_count(0)
    expect(page.locator(".toast")).to_contain_text("That didn't work")


def test_a_map_shows_its_progress_and_links_to_its_failed_children(app, live, page, visit):
    child = app.workflow("bill")(lambda step, item: step.sleep("nap", 3600 * (item > 23)) or item // (item > 21))
    run = app.workflow("nightly")(lambda step, _: step.map("bill", child, range(30), concurrency=4)).trigger()
    live.drain()
    visit(f"run?id={run.id}")
    card = page.locator(".card", has_text="Map bill")
    expect(card).to_contain_text("2 done, 22 failed, 4 running of 30")
    expect(page.locator(".card", has_text="Waiting for")).to_contain_text("The children of its map")
    expect(card.locator("tbody tr")).to_have_count(20)
    expect(card.get_by_role("link", name="See all failed runs")).to_be_visible()
    card.locator("tbody tr a").first.click()
    expect(page.locator(".card", has_text="Why it failed")).to_contain_text("ZeroDivisionError")
    expect(page.locator(".facts").first.get_by_role("link", name="nightly")).to_be_visible()
