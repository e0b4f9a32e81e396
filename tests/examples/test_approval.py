from urllib.parse import urlsplit

import pytest

from examples.approval import Expense, app, approve, inboxes

SUBJECTS = ["Please approve: taxi", "Reminder: taxi", "Last reminder: taxi"]


@pytest.fixture
def cloud(local_cloud, faults):
    inboxes.clear()
    return local_cloud(app, faults=faults)


def answer(approver, approved):
    (link,) = set(inboxes[approver].values())
    app.answer(urlsplit(link).path.rpartition("/")[2], {"approved": approved})


def test_the_manager_answers_after_a_reminder(cloud):
    run = approve.trigger(Expense(id="taxi"))
    cloud.advance("36h")
    answer("manager", True)
    cloud.advance("7d")
    assert app.runs.wait(run.id) == "approved by manager"
    assert {person: list(inbox) for person, inbox in inboxes.items()} == {"manager": SUBJECTS[:2]}


def test_a_late_yes_does_not_answer_for_the_director(cloud):
    run = approve.trigger(Expense(id="taxi"))
    cloud.advance("84h")
    assert app.runs.get(run.id).progress == {"with": "director"}
    answer("manager", True)
    cloud.advance("1h")
    answer("director", False)
    cloud.advance("1d")
    assert app.runs.wait(run.id) == "rejected by director"


def test_silence_expires(cloud):
    run = approve.trigger(Expense(id="taxi"))
    cloud.advance("7d")
    assert app.runs.wait(run.id) == "expired"
    assert [list(inbox) for inbox in inboxes.values()] == [SUBJECTS, SUBJECTS]
