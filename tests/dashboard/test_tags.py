"""A run shows its tags, and a tag finds its runs."""

from playwright.sync_api import expect

from tests.dashboard.using import card, confirm, press, search

HERS = "<b>c7</b> & co"


def test_a_tag_leads_from_a_run_to_its_like_and_limits_a_bulk_cancel(app, live, page, visit):
    nap = app.workflow("nap")(lambda step, _: step.sleep("nap", "1d"))
    runs = [nap.trigger(tags={"customer": customer}) for customer in (HERS, HERS, "c8")]
    live.drain()
    visit(f"run?id={runs[0].id}")
    page.get_by_role("link", name=f"customer={HERS}").click()
    expect(page.get_by_label("Tag")).to_have_value(f"customer={HERS}")
    page.get_by_role("link", name="waiting", exact=True).click()
    expect(page.locator("tbody tr")).to_have_count(2)

    press(page, "Cancel all")
    confirm(page, "Cancel 2 runs")
    assert [app.runs.get(run.id).status for run in runs] == ["cancelled", "cancelled", "waiting"]

    page.get_by_label("Tag").fill("customer=c8")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_label("Tag").fill("customer")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("Write a tag as name=value")

    search(page, f"customer:{HERS}")
    expect(card(page, "Runs with this tag").locator("tbody tr")).to_have_count(2)
