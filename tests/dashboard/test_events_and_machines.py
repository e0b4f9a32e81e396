"""What the pages say of events, machines and dead letters is so."""

from datetime import timedelta

from playwright.sync_api import expect
from pydantic import BaseModel

from tests.dashboard.using import answered_late, card, confirm, has_status, press


class Draft(BaseModel):
    title: str


def document(app):
    states = {"draft": {"on": {"NEXT": "review"}}, "review": {"on": {"NEXT": "approved"}}, "approved": {}}
    return app.machine("doc", initial="draft", states=states, data=Draft)


def test_a_subscribers_dead_letter_has_its_error_and_payload_and_is_seen_to_be_tried_again(app, live, page, visit):
    broken = [True]
    app.subscriber("receipt", on="order.placed")(lambda event: {}["address"] if broken else None)
    visit("dead-letters")
    expect(page.get_by_text("No dead letters")).to_be_visible()
    app.emit("order.placed", {"order": "o-17"})
    live.advance("1h")
    with answered_late("dead_letters"):
        press(page, "Refresh")
        expect(page.get_by_role("progressbar")).to_be_visible()
    page.get_by_role("button", name="receipt failed on order.placed").click()
    expect(page.get_by_role("progressbar")).to_have_count(0)
    for text in ("KeyError: 'address'", "Attempts8", '"order": "o-17"'):
        expect(page.locator(".details")).to_contain_text(text)

    press(page, "Redrive")
    confirm(page, "Redrive")
    expect(card(page, "Being tried again")).to_contain_text("receipt")
    broken.clear()
    live.advance("1h")
    press(page, "Refresh")
    expect(card(page, "Being tried again")).to_have_count(0)
    expect(page.get_by_text("No dead letters")).to_be_visible()


def test_a_send_is_refused_if_somebody_else_has_moved_the_machine(app, page, visit):
    doc = document(app)
    doc.create("1", data={"title": "Plans"})
    visit("machine?name=doc&id=1")
    expect(card(page, "Data")).to_contain_text("Plans")
    press(page, "Send NEXT")
    doc.send("1", "NEXT")
    has_status(page, "review")
    press(page.get_by_role("dialog"), "Send")
    expect(page.get_by_role("alert")).to_contain_text("not 'draft' as expected")
    assert doc.state("1") == "review"


def test_a_machine_shows_its_own_transitions_and_a_states_instances_and_offers_no_emit(app, page, visit):
    doc = document(app)
    for id_ in "12":
        doc.create(id_)
    doc.send("2", "NEXT")
    for number in range(16):
        app.emit(f"doc.viewed.{number}", {"id": "9"})
    run = app.workflow("w")(lambda step, _: step.wait_for_event("w", "doc.approved", match={"id": "2"})).trigger()
    visit("machines")
    expect(card(page, "Recent transitions").locator("td.instance")).to_have_text(["2"])
    page.get_by_role("link", name="Instances that are draft").click()
    expect(card(page, "Instances that are draft").locator("td.instance")).to_have_text(["doc 1"])

    visit(f"run?id={run.id}")
    page.get_by_role("link", name="Open the machine").click()
    card(page, "History").get_by_role("link").click()
    expect(card(page, "Payload")).to_be_visible()
    expect(page.get_by_role("button", name="Edit and emit again")).to_have_count(0)
    press(page, "Emit event")
    assert [page.locator(f"dialog option[value='doc.{it}']").count() for it in ("review", "viewed.0")] == [0, 1]


def test_there_is_a_way_to_every_event_name(app, page, visit, monkeypatch):
    for number in range(60):
        app.emit(f"name{number:02}")
    visit("events")
    expect(page.locator("tbody tr").first).to_contain_text("name59")

    monkeypatch.setattr("crux_cloud.operations._operator.events.NAMES_MERGED", 55)
    page.get_by_role("link", name="Show the next names").click()
    expect(page.locator("tbody tr")).to_have_count(5)


def test_an_event_that_is_emitted_again_has_the_same_payload(app, page, visit):
    payload = {"f": 10.0, "small": 1e-07, "big": 1e22, "zero": -0.0, "long": 2**64, "text": "10.0"}
    visit(f"event?id={app.emit('e', payload).id}")
    press(page, "Edit and emit again")
    confirm(page, "Emit")
    assert [repr(event.payload) for event in app.events.list("e")] == [repr(payload)] * 2


def test_a_skip_whose_answer_is_lost_and_that_is_repeated_happens_once(live, page, visit):
    began = live.now
    # Before the page loads: a route that is added later takes a moment to apply.
    page.route("**/api/skip", lambda route: route.fetch() and route.abort(), times=1)
    visit("runs")
    press(page, "Skip time")
    press(page, "Skip")
    expect(page.get_by_role("alert")).to_contain_text("doesn't answer")
    confirm(page, "Skip")
    assert timedelta(hours=1) <= live.now - began < timedelta(hours=2)
