import pytest

from crux_cloud import current_attempt


class Bank:
    """A payment service, which charges once for each idempotency key."""

    def __init__(self):
        self.keys, self.ledger, self.calls = {}, [], []

    def charge(self, amount):
        self.calls.append(amount)
        key = current_attempt().key
        if key not in self.keys:
            self.keys[key] = {"id": len(self.keys), "amount": amount}
            self.ledger.append(amount)
        return self.keys[key]

    def refund(self, charge):
        if self.keys.setdefault(current_attempt().key, marker := object()) is marker:
            self.ledger.append(-charge["amount"])

    def pay(self, step, amount, name="charge"):
        return step.run(name, self.charge, amount, undo=self.refund)


class Work:
    """Steps that note each time they run, and whose results change once the bug is mended."""

    def __init__(self):
        self.ran, self.is_mended = [], False

    def __call__(self, step, name, **options):
        return step.run(name, self.do, name, **options)

    def do(self, name):
        self.ran.append(name)
        return name.upper() if self.is_mended else name

    def mend(self):
        self.is_mended = True
        self.ran.clear()


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def work():
    return Work()


@pytest.fixture
def repaired(app, cloud, work):
    """Runs a body, mends the bug, takes the run back, and gives the run once it has gone on."""

    def repaired(body, from_step, *, undo=False, after="1h", **options):
        run = app.workflow("w", **options)(body).trigger()
        cloud.advance(after)
        work.mend()
        app.runs.retry(run.id, from_step=from_step, undo=undo)
        cloud.advance(after)
        return app.runs.get(run.id)

    return repaired


@pytest.fixture
def output(app, cloud):
    """Gives a run's output, once it has had some time."""

    def output(run_id, after="1h"):
        cloud.advance(after)
        return app.runs.wait(run_id, 0)

    return output
