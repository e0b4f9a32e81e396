"""Forms fit what they are for, lists end where they end, and causes are shown where one looks for them."""

from playwright.sync_api import expect
from pydantic import BaseModel

from tests.dashboard.using import card, confirm, has_status, press, search


class Order(BaseModel):
    id: str
    amount: int


def test_starting_a_run_offers_its_event_or_its_inputs_shape(app, page, visit):
    placed = app.signal("order.placed", Order)
    app.workflow("ship", on=placed.when({"amount": 7}))(lambda step, event: event.payload.amount)

    @app.workflow("bill")
    def bill(step, order: Order):
        return order.amount

    visit("runs")
    press(page, "Start a run")
    expect(page.get_by_label("Input")).to_have_value('{\n  "id": "",\n  "amount": 0\n}')
    page.get_by_role("dialog").get_by_label("Workflow").select_option("ship")
    expect(page.get_by_role("button", name="Start", exact=True)).to_have_count(0)
    press(page, "Emit order.placed")
    confirm(page, "Emit")
    expect(page.locator("td.outcome")).to_have_text("7")


def test_find_is_live_and_the_latest_generation_is_a_click_away(app, page, visit, monkeypatch):
    monkeypatch.setattr("crux_cloud.operations._views.run_details._GENERATIONS_SHOWN", 2)

    @app.workflow("count")
    def count(step, number):
        if number == 0:
            step.wait_for_event("go", "go")
        return step.continue_as_new(number + 1) if number < 4 else "the last"

    first = count.trigger(0)
    visit("runs")
    search(page, first.id)
    expect(card(page, "Runs")).to_contain_text("waiting")
    app.emit("go")
    expect(card(page, "Runs")).to_contain_text("continued as")
    app.runs.wait(first.id)
    card(page, "Runs").get_by_role("link").first.click()
    page.get_by_role("link", name="Go to the latest").click()
    expect(card(page, "Output")).to_contain_text("the last")


def test_a_childs_failure_a_timer_and_a_failed_subscriber_are_shown(app, live, page, visit):
    charge = app.workflow("charge", retries=0)(lambda step, _: step.run("card", int, "declined"))
    middle = app.workflow("pay")(lambda step, _: step.invoke("c", charge))
    app.workflow("order")(lambda step, _: step.invoke("p", middle)).trigger()
    app.subscriber("audit", on="e")(lambda event: int("no ledger"))
    states = {"open": {"on": {"EXPIRE": "expired"}, "after": {"3d": "EXPIRE"}}, "expired": {}}
    app.machine("cart", initial="open", states=states).create("c-1")
    event = app.emit("e")
    visit("runs?workflow=order")
    expect(page.locator("td.outcome")).to_contain_text("'declined', in step 'card', in child 'charge'")
    page.locator("td.run a").click()
    expect(card(page, "Where the failure began")).to_contain_text("Traceback")

    visit(f"event?id={event.id}")
    live.advance("1h")
    expect(card(page, "Subscriber audit failed")).to_contain_text("no ledger")

    visit("machine?name=cart&id=c-1")
    expect(page.locator(".notice")).to_contain_text("It sends EXPIRE in 2d 22h, which leads to expired")
    press(page, "Send EXPIRE")
    confirm(page, "Send")
    has_status(page, "expired")
    expect(page.locator(".notice")).to_have_count(0)


def test_the_answer_to_a_typed_question_is_filled_in_from_its_type(app, page, visit):
    @app.workflow("approve")
    def approve(step, _):
        return step.wait_for_answer("reply", step.question("order", returns=Order)).value.amount

    visit(f"run?id={approve.trigger().id}")
    press(page, "Answer")
    expect(page.get_by_role("dialog")).to_contain_text("{id: string, amount: integer}")
    confirm(page, "Answer")
    expect(card(page, "Output").locator("pre")).to_have_text("0")
