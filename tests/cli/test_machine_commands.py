"""The commands for state machines."""

import re


def test_a_machine_is_shown_and_sent_to(app, cloud, crux):
    app.machine("order", initial="new", states={"new": {"on": {"PAY": "paid"}}, "paid": {}}).create("7")
    assert "PAY (to paid)" in crux("machines", "show", "order", "7")
    assert "from new to paid" in crux("machines", "send", "order", "7", "PAY")
    crux("machines", "send", "order", "7", "PAY", exits=1)
    assert crux("machines", "show", "order", "7").split()[-3:] == ["new", "PAY", "paid"]
    crux("machines", "show", "order", "8", exits=3)


def test_a_machines_instances_are_listed_sent_data_and_erased(app, cloud, crux, sleeps):
    parcel = app.machine("parcel", initial="sent", states={"sent": {"on": {"LOSE": "lost"}}, "lost": {}}, data=dict)
    for id in "abc":
        parcel.create(id)
    assert "as expected" in crux("machines", "send", "parcel", "b", "LOSE", "--expect", "lost", exits=1)
    crux("machines", "send", "parcel", "b", "LOSE", "--data", '{"at": "sea"}')
    assert re.search(r'b +lost .*"sea"', crux("machines", "list", "parcel", "--state", "lost"))
    assert "--after a" in crux("machines", "list", "parcel", "--limit", "1")
    assert "no state 'typo'" in crux("machines", "list", "parcel", "--state", "typo", exits=3)
    crux("erase", "--machine", "parcel", "b", "--yes")
    assert [each["id"] for each in crux("machines", "list", "parcel", "--json")["instances"]] == ["a", "c"]
