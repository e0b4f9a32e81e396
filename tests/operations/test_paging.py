"""No list offers a next page that is empty, and each leads to all that it has."""

import pytest


@pytest.mark.parametrize(("total", "sizes"), [(2, [2]), (3, [2, 1]), (4, [2, 2])])
def test_a_list_ends_with_its_last_item(app, cloud, collect, operator, total, sizes):
    machine = app.machine("m", initial="a", states={"a": {}})
    for number in range(total):
        machine.create(f"i{number}"), collect.trigger(number), app.emit("e")
    cloud.drain()
    cloud.invoke("sweeper", {})  # It publishes the names that the app declares.

    def page_sizes(operation, cursor, **filters):
        pages = [getattr(operator, operation)(limit=2, **filters)]
        while pages[-1]["next"]:
            pages.append(getattr(operator, operation)(limit=2, **filters, **{cursor: pages[-1]["next"]}))
        return [len(page[operation]) for page in pages]

    assert page_sizes("instances", "after", name="m") == sizes
    assert page_sizes("runs", "before") == sizes
    assert page_sizes("runs", "before", status="waiting") == sizes
    assert page_sizes("events", "before", pattern="e") == sizes


def test_a_machines_history_is_paged_to_its_first_transition(app, operator, monkeypatch):
    monkeypatch.setattr("crux_cloud.operations._views.machines._HISTORY_PAGE", 2)
    machine = app.machine("m", initial="a", states={"a": {"on": dict.fromkeys("WXYZ", "a")}})
    machine.create("i")
    for event in "WXYZ":
        machine.send("i", event)
    first = operator.machine("m", "i")
    last = operator.machine("m", "i", before=first["next"])
    assert [each["event"] for each in first["history"] + last["history"]] == list("ZYXW")
    assert last["next"] is None
