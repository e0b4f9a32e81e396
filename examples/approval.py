"""Have an expense approved: remind the manager each day, then go to the director, and at last give up."""

from pydantic import BaseModel

from crux_cloud import App, Step

app = App("expenses")
inboxes: dict[str, dict[str, str]] = {}
"""A stand-in for mail: each person's subjects, with the link in each."""


class Expense(BaseModel):
    id: str
    approvers: list[str] = ["manager", "director"]


class Decision(BaseModel):
    approved: bool


@app.step
def mail(to: str, subject: str, link: str) -> None:
    inboxes.setdefault(to, {})[subject] = link


def ask(step: Step, approver: str, expense: Expense) -> Decision | None:
    """Each approver has a question of their own, so a late answer can't pass for the next one's."""
    question = step.question(f"ask-{approver}", returns=Decision)
    for subject in ("Please approve", "Reminder", "Last reminder"):
        mail(approver, f"{subject}: {expense.id}", question.url)
        if answer := step.wait_for_answer(f"answer-{approver}", question, timeout="1d"):
            return answer.value
    return None


@app.workflow("approve")
def approve(step: Step, expense: Expense) -> str:
    for approver in expense.approvers:
        step.progress({"with": approver})
        if decision := ask(step, approver, expense):
            return f"{'approved' if decision.approved else 'rejected'} by {approver}"
    return "expired"


def main() -> None:
    from crux_cloud.testing import LocalCloud  # A deployed function doesn't carry it.

    with LocalCloud(app) as cloud:
        run = approve.trigger(Expense(id="taxi"))
        cloud.advance("84h")  # The manager never answers.
        for person, inbox in inboxes.items():
            print(f"To the {person}: {list(inbox)}")
        cloud.http("POST", inboxes["director"]["Please approve: taxi"], json={"approved": True}, signed=False)
        cloud.drain()
        print(app.runs.wait(run.id))


if __name__ == "__main__":
    main()
