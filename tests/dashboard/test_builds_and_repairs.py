"""Runs that are pinned to a build, and taking a run back to a step."""

from playwright.sync_api import expect

from crux_cloud import App
from tests.dashboard.using import card, confirm, has_status, press


def test_a_pinned_run_is_shown_with_its_reason(app, live, page, visit):
    run = app.workflow("order")(lambda step, _: [step.sleep("<b>nap</b>", each) for each in ("1h", "1d")]).trigger()
    live.drain()
    changed = App("test")
    changed.workflow("order")(lambda step, _: step.run("fraud", int))
    live.deploy(changed)
    live.advance("2h")
    reason = "the new step 'fraud' comes before the recorded step '<b>nap</b>'"

    visit("runs")
    expect(page.get_by_role("row").last).to_contain_text("pinned")
    visit("builds")
    expect(card(page, "Pinned to build 1")).to_contain_text(reason)
    expect(card(page, "All builds").get_by_role("row").nth(1)).to_contain_text("deployed")
    card(page, "Pinned to build 1").get_by_role("link").click()
    expect(page.locator("code.whole")).to_have_text(run.id)
    expect(page.locator(".notice")).to_contain_text(
        f"Pinned to build 1The deployed code doesn't fit this run: {reason}"
    )


def test_a_run_is_retried_from_a_step_and_keeps_a_note_of_it(app, live, page, visit):
    ran = []

    @app.workflow("order")
    def order(step, _):
        for name in ("price", "tax"):
            step.run(name, ran.append, name)
        step.run("charge", ran.append, "charge", undo=lambda _: ran.append("refund"))

    visit(f"run?id={order.trigger().id}")
    page.locator("[data-key='step tax'] .toggle").click()
    press(page, "Retry from here")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("These run again, with the same idempotency keys: tax, charge.")
    dialog.get_by_role("checkbox").check()
    expect(dialog).to_contain_text("These are undone first: charge.")
    confirm(page, "Retry from here")
    expect(card(page, "Repairs").get_by_role("row").last).to_contain_text("Undone, with new keys")
    has_status(page, "completed")
    assert ran == ["price", "tax", "charge", "refund", "tax", "charge"]


def test_a_repair_that_would_be_refused_cannot_be_confirmed(app, live, page, visit):
    child = app.workflow("child")(lambda step, _: step.run("label", int))
    app.workflow("order")(lambda step, _: step.invoke("ship", child)).trigger()
    live.drain()
    visit(f"run?id={next(app.runs.list('child')).id}")
    page.locator("[data-key='step label'] .toggle").click()
    press(page, "Retry from here")
    expect(page.get_by_role("dialog")).to_contain_text("has used its outcome in step 'ship'")
    expect(page.get_by_role("dialog").get_by_role("button", name="Retry from here")).to_be_disabled()
