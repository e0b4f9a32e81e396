"""Schedules on the command line and in the dashboard, which lack the app's code."""

import pytest
from playwright.sync_api import expect

from crux_cloud import App
from tests.cli.conftest import crux, sleeps  # noqa: F401
from tests.dashboard.conftest import browser, live, page, visit  # noqa: F401
from tests.dashboard.using import confirm, press

# ruff: noqa: F811 - the fixtures are imported

HOURLY = "0 * * * *"


def test_the_commands_list_show_change_and_delete(app, cloud, crux, report, fired, either_way):
    app.workflow("nightly", cron="0 0 * * *")(lambda step, _: None)
    for name in ("acme", "bolt"):
        app.schedules.put(name, report, cron=HOURLY, input={"of": name}, tags={"tenant": name})
    listed = crux("schedules", "list")
    assert [line.split()[0] for line in listed.splitlines()] == ["ID", "acme", "bolt", "crux.cron.nightly"]
    assert "Declared in the code." in listed
    assert "--after acme" in crux("schedules", "list", "--limit", "1")
    assert (
        crux("schedules", "list", "--after", "acme", "--workflow", "report", "--json")["schedules"][0]["id"] == "bolt"
    )
    assert [each["id"] for each in crux("schedules", "list", "--tag", "tenant=bolt", "--json")["schedules"]] == ["bolt"]
    assert "tenant=acme" in crux("schedules", "show", "acme")

    cloud.advance("28m")
    assert "01:15" in crux("schedules", "change", "acme", "--cron", "15 2 * * *", "--timezone", "Europe/Paris")
    assert crux("schedules", "delete", "bolt") == "Deleted bolt.\n"
    cloud.advance("1h")
    assert fired() == [("01:15", {"of": "acme"})]
    assert crux("schedules", "show", "acme", "--json")["last_run_id"] == next(app.runs.list(tags={"tenant": "acme"})).id


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["change", "acme", "--cron", "often"], "five fields"),
        (["change", "acme", "--timezone", "Paris"], "not a time zone"),
        (["change", "crux.cron.nightly", "--cron", HOURLY], "change its workflow and deploy"),
        (["delete", "crux.cron.nightly"], "change its workflow and deploy"),
        (["change", "other", "--cron", HOURLY], "no schedule 'other'"),
        (["delete", "other"], "no schedule 'other'"),
        (["show", "other"], "no schedule 'other'"),
    ],
)
def test_a_command_that_is_refused_changes_nothing(app, crux, report, arguments, says):
    before = app.schedules.put("acme", report, cron=HOURLY)
    assert says in crux("schedules", *arguments, exits=3 if "no schedule" in says else 1)
    assert app.schedules.get("acme") == before


def test_the_doctor_reports_a_workflow_that_is_gone_even_before_the_tick(app, cloud, crux, operator, report):
    def finding():
        cloud.invoke("sweeper", {})
        return next(check for check in operator.doctor()["checks"] if check["name"] == "schedules")

    app.schedules.put("acme", report, cron=HOURLY, input="a")
    assert finding()["ok"]
    cloud.deploy(App("test"))
    assert "1 schedule is for workflow 'report', which the deployed code lacks" in finding()["detail"]
    cloud.deploy(keyed := App("test"))
    keyed.workflow("report", key=lambda given: given["id"])(lambda step, _: None)
    cloud.advance("1h")
    assert "failing, such as 'acme'. The key= of workflow 'report'" in finding()["detail"]
    assert "The key= of workflow 'report'" in crux("schedules", "list", "--failing")
    crux("schedules", "delete", "acme")
    assert finding()["ok"]


def test_the_doctor_reports_a_schedule_that_is_overdue(app, cloud, operator, report):
    app.schedules.put("acme", report, cron=HOURLY)
    cloud.skip("1h")
    assert "1 schedule is overdue, such as 'acme'" in str(operator.doctor()["checks"])


def test_erase_counts_schedules_and_names_those_that_it_leaves(app, crux, sleeps, report):
    app.schedules.put("hers", report, cron="0 0 1 6 *", input={"customer": "c7"})
    app.schedules.put("theirs", report, cron="0 0 1 6 *", input={"customer": ["c7", "c8"]})
    said = crux("erase", "**", "--match", '{"customer": "c7"}', "--yes", exits=1)
    assert "schedules: 1" in said
    assert "other people's too: 1 ('theirs')" in said


@pytest.mark.slow
def test_the_dashboard_lists_changes_and_deletes(app, report, live, page, visit):
    odd = "<b>acme</b> & co"
    app.workflow("nightly", cron="0 0 1 1 *")(lambda step, _: None)
    keyed = app.workflow("keyed", key=lambda given: given["id"])(lambda step, _: None)
    app.schedules.put(odd, report, cron="0 6 1 1 *", tags={"tenant": "acme"})
    app.schedules.put("broken", keyed, cron=HOURLY, input="a")
    live.advance("1h")
    visit("schedules")
    rows = page.locator("tbody tr")
    expect(rows).to_contain_text([odd, "The key= of workflow 'keyed' failed", "In the code"])

    press(page, f"Change {odd}")
    page.get_by_label("Cron").fill("often")
    page.keyboard.press("Enter")
    expect(page.locator("dialog")).to_contain_text("five fields")
    page.get_by_label("Cron").fill("30 7 1 1 *")
    confirm(page, "Change")
    expect(rows.first).to_contain_text("30 7 1 1 *")

    page.get_by_role("link", name="failing").click()
    expect(rows).to_have_count(1)
    press(page, "Delete broken")
    confirm(page, "Delete")
    expect(page.locator("main")).to_contain_text("No such schedules")
    assert [each.cron for each in app.schedules.list()] == ["30 7 1 1 *", "0 0 1 1 *"]
