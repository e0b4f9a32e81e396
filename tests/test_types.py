"""What a user's editor sees, with mypy and with pyright."""

import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import get_overloads

import pytest

from crux_cloud import Step
from crux_cloud._workflows.api.async_signatures import TypedAsyncStep

ROOT = Path(__file__).parents[1]
PLANTED = "# wrong"

# With `async` and `await` taken out, it is the plain program.
PROGRAM = """
from typing import Any, assert_type
from pydantic import BaseModel
from crux_cloud import Answer, App, AsyncStep, Batch, Debounce, Event, Question, Receipt, Run, Workflow
from crux_cloud import Client, RunError, types
from crux_cloud import Clint  # wrong

class Order(BaseModel):
    total: int

class Refund(BaseModel):
    reason: str

def count(text: str) -> int: return 0
def forget(number: int) -> None: ...
ASYNC def fetch() -> Order: return Order(total=0)

app = App("a")
order, refund = Order(total=1), Refund(reason="")
orders = app.signal("order", Order)
orders.subscribe(lambda event: assert_type(event.payload, Order))

@app.step
async def price(order: Order, discount: int = 0) -> int: return 0

@app.step(retries=3, timeout="1m", undo=forget)
async def charge(order: Order, *, amount: int) -> int: return 0

@app.workflow("child")
async def child(step: AsyncStep, order: Order) -> str: return ""

@app.workflow("idle")
async def idle(step: AsyncStep, _: None) -> int: return 0

@app.workflow("either")
async def either(step: AsyncStep, order: Order | None) -> int: return 0

@app.workflow("anything")
async def anything(step: AsyncStep, given: Any) -> int: return 0

@app.workflow("listed")
async def listed(step: AsyncStep, names: list[str]) -> int: return 0

async def branch(step: AsyncStep) -> int: return 0

any_input: Workflow[str] = child
assert_type(child, Workflow[str, Order])
assert_type(child.trigger(order, delay="1h"), Run)
idle.trigger()
either.trigger()
either.trigger(order)
anything.trigger()
anything.trigger(5)
listed.trigger([])
child.trigger(refund)  # wrong
child.trigger("order")  # wrong
child.trigger()  # wrong
listed.trigger([1])  # wrong

@app.workflow("w", on=orders.when(lambda order: assert_type(order, Order)))
async def body(step: AsyncStep, event: Event[Order]) -> None:
    assert_type(await step.run("a", count, "text", undo=forget), int)
    assert_type(await step.run("a", fetch), Order)
    await step.run("a", count, 5)  # wrong
    await step.run("a", count, "text", retry=1)  # wrong

    assert_type(await price(order, discount=1), int)
    assert_type(await charge(order, amount=1), int)
    await price(refund)  # wrong
    await price(order, rebate=1)  # wrong
    await charge(order, amount="1")  # wrong
    await charge(order)  # wrong

    assert_type((await step.wait_for_event("b", orders)).payload, Order)
    assert_type(await step.wait_for_event("b", orders.when(total=1), timeout="1h"), Event[Order] | None)

    assert_type(await step.map("m", child, [order]), list[str])
    assert_type(await step.map("m", child, [order], return_exceptions=True), list[str | RunError])
    await step.map("m", child, [refund])  # wrong
    assert_type(await step.invoke("c", child, order), str)
    assert_type(await step.invoke("c", idle), int)
    assert_type(await step.invoke("c", either), int)
    assert_type(await step.invoke("c", either, order), int)
    assert_type(await step.invoke("c", anything), int)
    assert_type(await step.invoke("c", anything, 5), int)
    assert_type(await step.invoke("c", listed, []), int)
    assert_type(await step.invoke("c", child, order, undo=str.upper), str)
    await step.invoke("c", child, order, undo=int.bit_length)  # wrong
    assert_type(await step.undo("u"), None)
    await step.invoke("c", child, refund)  # wrong
    await step.invoke("c", child, "order")  # wrong
    await step.invoke("c", child)  # wrong

    assert_type(await step.emit("d", orders, order), Receipt)
    await step.emit("d", "undeclared", refund)
    await step.emit("d", orders, refund)  # wrong
    await step.emit("d", orders, 5)  # wrong

    assert_type(await step.all("e", [branch, branch], concurrency=1), list[int])
    assert_type(await step.race("e", {"one": branch, "other": branch}), tuple[str, int])
    won = await step.race("e", {"one": lambda step: step.run("a", count, "text")})
    assert_type(won, tuple[str, int])  # type: ignore[assert-type]  # mypy can't infer a lambda in a dict. pyright can.
    await step.race("e", {"one": lambda step: step.sleep("a", 1), "other": lambda step: step.now("a")})

    question = await step.question("f", returns=Refund)
    assert_type(question, Question[Refund])
    assert_type(await step.wait_for_answer("f", question), Answer[Refund])
    assert_type(await step.wait_for_answer("f", question, timeout="1d"), Answer[Refund] | None)

limit = app.limit("l", concurrency=1)

@app.step(limit=[limit, limit.per("key")])
async def limited() -> int: return 0

@app.workflow("batch", on=orders, batch=Batch(5, "1h", key=lambda event: "key"), limit=limit.per(str))
async def batch(step: AsyncStep, events: list[Event[Order]]) -> None:
    assert_type(await step.run("a", count, "text", limit=limit), int)
    await step.run("a", count, "text", limit="l")  # wrong

@app.workflow("unfit-batch", on=orders, batch=Batch(5, "1h"))  # wrong
async def unfit_batch(step: AsyncStep, event: Event[Order]) -> None: ...

@app.workflow("debounced", on=orders, debounce=Debounce("1m"), key=lambda event: "key", on_conflict="queue")
async def debounced(step: AsyncStep, event: Event[Order]) -> None: ...

@app.workflow("loose", on=orders)
async def loose(step: AsyncStep, event: Event) -> None: ...

@app.workflow("named", on="refund.*")
async def named(step: AsyncStep, event: Event[Refund]) -> None: ...

@app.workflow("unfit", on=orders)  # wrong
async def unfit(step: AsyncStep, event: Event[Refund]) -> None: ...

@app.workflow("unfit-view", on=orders.when(total=1))  # wrong
async def unfit_view(step: AsyncStep, event: Event[Refund]) -> None: ...

@app.workflow("bare", on=orders)  # wrong
async def bare(step: AsyncStep, event: Order) -> None: ...

@app.subscriber("fit", on=orders)
async def fit_subscriber(event: Event[Order]) -> None: ...

@app.subscriber("unfit", on=orders)  # wrong
async def unfit_subscriber(event: Event[Refund]) -> None: ...

client = Client(stack="shop")
assert_type(app.runs, types.Runs)
assert_type(app.events, types.Events)
assert_type(client.runs, types.RemoteRuns)

def show(run: Run, status: types.RunStatus, scheme: types.WebhookScheme, on_conflict: types.OnConflict) -> None:
    assert_type(run.status, types.RunStatus)
    assert_type(run.steps[0].kind, types.StepKind)
    assert_type(run.steps[0].status, types.StepStatus)
    assert_type(run.waiting_on[0].kind, types.WaitKind)
    assert_type(run.omitted[0], types.OmittedField)
    assert_type(app.emit("e").guarantee, types.Guarantee)
    app.runs.list(status=status)
    app.runs.list(status="done")  # wrong
    client.runs.list(status="done")  # wrong
    app.webhook("hook", scheme=scheme, secret_parameter="/hook")
    app.workflow("w", key=str, on_conflict=on_conflict)
    app.workflow("w", key=str, on_conflict="wait")  # wrong

async def helper(
    step: AsyncStep, source: types.On, timeout: types.Duration, since: types.Since,
    tags: types.Tags, writes: types.Writes,
) -> None:
    await step.wait_for_event("a", source, timeout=timeout, since=since)
    await step.invoke("b", idle, tags=tags)
    await step.emit("c", "e", writes=writes)
    patient: types.RunOptions = {"retries": 5, "timeout": timeout}
    assert_type(await step.run("d", count, "text", **patient), int)
    await step.all("e", [branch], limit=limit)  # wrong
    await step.race("e", {"one": branch}, timeout="1m")  # wrong

misspelt: types.RunOptions = {"retry": 5}  # wrong
nightly: types.WorkflowOptions = {"cron": "0 3 * * *", "timezone": "Europe/Berlin"}
app.workflow("nightly", **nightly)
states: types.States = {"new": {"on": {"PAY": "paid"}, "after": {"1d": "PAY"}}, "paid": {}}
app.machine("order", initial="new", states=states)
Batch(5, "1h", max_wait="1d")  # wrong
"""
PROGRAMS = {
    "in_async.py": PROGRAM.replace("ASYNC", "async"),
    "in_plain.py": re.sub("async |await |Async", "", PROGRAM).replace("ASYNC", "async"),
}


def output_of(*arguments, cwd):
    # Without the variable, pyright's wrapper asks PyPI for its latest version.
    variables = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    result = subprocess.run([sys.executable, "-m", *arguments], cwd=cwd, env=variables, capture_output=True, text=True)
    assert result.returncode in (0, 1), result.stdout + result.stderr
    return result.stdout


def mypy(folder):
    lines = output_of("mypy", "--output=json", *(folder / name for name in PROGRAMS), cwd=ROOT).splitlines()
    found = [json.loads(line) for line in lines if line]
    return {(Path(each["file"]).name, each["line"]): each["message"] for each in found if each["severity"] == "error"}


def pyright(folder):
    (folder / "pyrightconfig.json").write_text(
        json.dumps({"extraPaths": [str(ROOT)], "enableTypeIgnoreComments": False})
    )
    report = json.loads(output_of("pyright", "--outputjson", "--pythonpath", sys.executable, cwd=folder))
    return {
        (Path(each["file"]).name, each["range"]["start"]["line"] + 1): each["message"]
        for each in report["generalDiagnostics"]
    }


@pytest.mark.parametrize("checker", [mypy, pyright])
def test_each_planted_error_is_caught_and_nothing_else(checker, tmp_path):
    planted = {}
    for name, program in PROGRAMS.items():
        (tmp_path / name).write_text(program)
        planted |= {(name, at): line for at, line in enumerate(program.splitlines(), 1) if line.endswith(PLANTED)}
    found = checker(tmp_path)

    missed = [f"{place}: {line}" for place, line in planted.items() if place not in found]
    unexpected = [f"{place}: {message}" for place, message in found.items() if place not in planted]
    assert not missed + unexpected, "\n".join(missed + unexpected)


def public_members(kind):
    def parameters(fn):
        return [(each.name, each.kind, each.default) for each in inspect.signature(fn).parameters.values()]

    return {
        name: list(map(parameters, get_overloads(member) or [member])) if inspect.isfunction(member) else "property"
        for name, member in inspect.getmembers(kind)
        if not name.startswith("_")
    }


def test_the_async_signatures_are_those_of_step():
    assert public_members(TypedAsyncStep) == public_members(Step)
