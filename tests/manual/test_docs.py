"""Every Python block of the docs runs, and every link leads somewhere."""

import json
import re
from pathlib import Path

import pytest

from crux_cloud import RunError

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCKS = {
    f"{page.name}-{number}": block
    for page in PAGES
    for number, block in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


def run(block):
    names = {"__name__": "docs"}
    exec(compile(block, "docs", "exec"), names)
    return names


def function(name):
    """From a block that only defines it."""
    (block,) = (block for block in BLOCKS.values() if f"def {name}(" in block)
    return run(block)[name]


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_runs(name, monkeypatch):
    monkeypatch.setattr("opentelemetry.trace.set_tracer_provider", id)  # It would stay for every later test.
    assert len(run(BLOCKS[name])) > 2


def test_the_outbox_example_writes_its_row(app, rows):
    rows.create("users")
    assert function("register")(app, "1") == function("register")(app, "1")
    assert rows.ids("users") == ["1"]


def test_the_example_of_since_ignores_the_earlier_approval(app, cloud):
    run = app.workflow("w")(lambda step, _: function("ask_again")(step, int).payload).trigger()
    for approval in ("earlier", "later"):
        app.emit("approved", approval)
        cloud.drain()
    assert app.runs.wait(run.id) == "later"


def test_the_example_of_replay_notices_changed_code(app, cloud, tmp_path, monkeypatch):
    names = ["nap"]
    run = app.workflow("w")(lambda step, _: step.sleep(names[0], "1d")).trigger()
    cloud.drain()
    monkeypatch.chdir(tmp_path)
    Path("tests/runs").mkdir(parents=True)
    Path("tests/runs/run.json").write_text(json.dumps(app.runs.export(run.id)))

    function("test_live_runs_fit_this_code")(app)
    names[0] = "renamed"
    with pytest.raises(RunError, match="would fail"):
        function("test_live_runs_fit_this_code")(app)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else []
        assert anchor in ["", *(re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings)], anchor


@pytest.mark.parametrize("page", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_the_files_that_guide_a_newcomer_exist(page):
    paths = re.findall(r"`(\w+/[\w/]*(?:\.py)?|_\w+\.py)`", (ROOT / page).read_text(encoding="utf-8"))
    places = [ROOT, ROOT / "crux_cloud", ROOT / "crux_cloud/_workflows", ROOT / "crux_cloud/_store"]
    assert len(paths) > 10
    assert [path for path in paths if not any((place / path).exists() for place in places)] == []
