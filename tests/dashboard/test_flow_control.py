"""What the pages say of batches, debounces and limits is so."""

from playwright.sync_api import expect

from crux_cloud import Batch, Debounce
from tests.dashboard.using import card, confirm, press


def test_a_batch_and_a_debounce_show_their_events_and_their_events_show_them(app, live, page, visit):
    app.workflow("digest", on="e", batch=Batch(10, "1h", key=lambda event: event.payload))(lambda step, events: None)
    app.workflow("sync", on="e", debounce=Debounce("2h"))(lambda step, event: None)
    app.emit("e", "a"), app.emit("e", "b")
    visit("runs")
    press(page, "Emit event")
    page.get_by_label("Name", exact=True).fill("e")
    page.get_by_label("Payload").fill('"a"')
    confirm(page, "Emit")
    expect(page.locator(".toast")).to_contain_text("It is being collected for digest, sync.")
    expect(page.get_by_role("row").filter(has_text="sync")).to_contain_text("1 eventits debounce closes in 1h")
    page.get_by_role("row").filter(has_text="2 eventsits batch closes in 5").get_by_role("link").click()
    expect(card(page, "Events").locator("td.payload")).to_have_text(['"a"', '"a"'])
    press(page, "Cancel run")
    expect(page.get_by_role("dialog")).to_contain_text("a new run takes them over")
    confirm(page, "Close")

    card(page, "Events").get_by_role("link").first.click()
    expect(card(page, "Collected for digest")).to_contain_text("waiting2 events")
    live.advance("3h")
    expect(card(page, "Collected for digest")).to_contain_text("completed2 events")
    expect(card(page, "Collected for sync")).to_contain_text("A newer event of its key took its place.")
    expect(card(page, "Collected for sync")).to_contain_text("completed")
    expect(page.get_by_text("It started none")).to_have_count(0)


def test_the_limits_that_a_held_back_run_leads_to_are_as_they_are(app, live, page, visit):
    limit = app.limit("api", rate="1/1d").per(lambda tenant: tenant)
    workflow = app.workflow("call", limit=limit)(lambda step, _: None)
    backlogs = {"a": 2, "b": 2, "c": 3, "d": 1, "e": 1}
    for tenant, backlog in backlogs.items():
        workflow.trigger(tenant)
        live.drain()
        held = [workflow.trigger(tenant) for _ in range(backlog)]
    visit("limits")
    press(page.locator("[data-key=call]"), "Pause")
    confirm(page, "Pause")
    visit(f"run?id={held[0].id}")
    page.get_by_role("link", name="api").click()
    expect(card(page, "api").locator("td.key").first).to_have_text("e this run's")
    page.goto(f"{page.url}&keys=2")
    expect(card(page, "api").locator("td.key")).to_have_text(["e this run's", "c"])
    expect(card(page, "api").locator("td.holders")).to_have_text(["", ""])
    expect(card(page, "api").locator("td.waiting").first).to_have_text(f"1 {held[0].id[-6:]}")
    expect(card(page, "api").locator("td.waiting").last.get_by_role("link")).to_have_count(3)
    expect(page.locator("[data-key=call]")).to_contain_text("paused")
    expect(page.get_by_text("api has more keys, with no larger backlog")).to_be_visible()


def test_a_limit_is_overridden_changed_and_reset_and_a_priority_is_shown(app, live, page, visit):
    key, limit = "<b>acme</b>", app.limit("imports", concurrency=1).per(str)
    workflow = app.workflow("import", limit=limit, priority="10m")(lambda step, _: step.sleep("nap", "1h"))
    live.invoke("sweeper", {})
    runs = [workflow.trigger(key) for _ in range(3)]
    visit(f"run?id={runs[0].id}")
    expect(page.locator("dl.facts")).to_contain_text("Priorityas if it had come 10m earlier")

    page.get_by_role("link", name="Limits").click()
    press(card(page, "imports"), "Override")
    page.get_by_label("Key", exact=True).fill(key)
    page.get_by_label("Rate").fill("fast")
    press(page.get_by_role("dialog"), "Set")
    expect(page.get_by_role("dialog")).to_contain_text("is not a rate")
    page.get_by_label("Rate").fill("")
    page.get_by_label("Concurrency").fill("2")
    confirm(page, "Set")
    row = page.get_by_role("row").filter(has_text="at once")
    expect(row).to_contain_text(f"{key}2 at once")
    press(row, "Change")
    page.get_by_label("Concurrency").fill("3")
    confirm(page, "Set")
    expect(row).to_contain_text(f"{key}3 at once")
    expect(card(page, "imports").locator(".holders a")).to_have_count(3)
    press(row, "Reset")
    confirm(page, "Reset")
    expect(row).to_have_count(0)
