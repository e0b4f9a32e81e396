"""Read a document page by page, have it approved, and publish it; undo the charge if publishing fails."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pydantic import BaseModel

from crux_cloud import App, RetryAfterError, Step, StepError

app = App("documents")


class Document(BaseModel):
    id: str
    pages: int


class Decision(BaseModel):
    document: str
    approved: bool


decided = app.signal("document.decided", Decision)


class BusyError(Exception):
    """The reading service's "retry later"."""


@dataclass
class Services:
    """Stand-ins for the outside world, which note what was asked of them."""

    calls: list[str] = field(default_factory=list)

    def read_page(self, document: str, number: int) -> str:
        return f"{document}, page {number}"

    def ask(self, approver: str) -> None:
        self.calls.append(f"ask {approver}")

    def charge(self, pages: int) -> str:
        self.calls.append(f"charge {pages}")
        return "charge-1"

    def refund(self, charge: str) -> None:
        self.calls.append(f"refund {charge}")

    def publish(self, pages: list[str]) -> None:
        self.calls.append(f"publish {len(pages)}")


services = Services()


def read_page(document: str, number: int) -> str:
    try:
        return services.read_page(document, number)
    except BusyError:
        raise RetryAfterError("30s") from None


def is_approved(step: Step, document: Document) -> bool:
    for approver in ("editor", "manager"):
        step.run(f"ask-{approver}", services.ask, approver)
        # One name makes the two waits one stream, so an editor's late decision still counts.
        if decision := step.wait_for_event("decision", decided.when(document=document.id), timeout="2d"):
            return decision.payload.approved
    return False


@app.workflow("process")
def process(step: Step, document: Document) -> str:
    def page(number: int) -> Callable[[Step], str]:
        return lambda step: step.run("read", read_page, document.id, number, retries=10)

    pages = step.all("pages", map(page, range(1, document.pages + 1)), limit=10)
    if not is_approved(step, document):
        return "rejected"

    charge = step.run("charge", services.charge, len(pages))
    try:
        step.run("publish", services.publish, pages)
    except StepError:
        step.run("refund", services.refund, charge)
        return "refunded"
    return "published"
