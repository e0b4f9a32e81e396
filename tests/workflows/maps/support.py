"""What the tests of maps share."""

from collections import Counter

from crux_cloud import NonRetryableError, current_attempt


def output_of(app, cloud, run_id, after="20s"):
    cloud.advance(after)
    return app.runs.wait(run_id, timeout=0)


class Billing:
    """A child that charges its item, and then waits for the event `go` if the item is among `waiting`."""

    def __init__(self):
        self.calls, self.keys, self.undone = Counter(), {}, []
        self.failing, self.buggy, self.waiting = set(), set(), set()
        self.has_undo = False

    def declare(self, app, **options):
        self.app = app
        self.child = app.workflow("bill", retries=0, **options)(self.bill)
        return self

    def bill(self, step, item):
        if self.has_undo:
            step.run("reserve", str, item, undo=lambda _: self.undone.append(item))
        if item in self.waiting:
            step.wait_for_event("go", "go", match={"item": item})
        return step.run("charge", self.charge, item)

    def charge(self, item):
        self.calls[item] += 1
        self.keys.setdefault(item, set()).add(current_attempt().key)
        if item in self.failing:
            raise NonRetryableError(f"Card {item} is declined.")
        if item in self.buggy:
            raise KeyError(item)
        return item * 10

    def start(self, count, workflow_options=None, **options):
        """The options can be changed later, as a deploy would."""
        self.options, self.items = options, list(range(count))
        self.parent = self.app.workflow("nightly", **workflow_options or {})(
            lambda step, _: step.map("bill", self.child, self.items, **self.options)
        )
        return self.parent.trigger().id

    def children(self, *statuses):
        runs = [self.app.runs.get(each.id) for each in self.app.runs.list("bill")]
        return sorted((run for run in runs if run.status in statuses or not statuses), key=lambda run: run.input)

    def items_that_are(self, *statuses):
        return [run.input for run in self.children(*statuses)]

    def release(self, *items):
        for item in items:
            self.app.emit("go", {"item": item})
