"""A project as `crux init shop` of release 0.2.0 wrote it. A test in tests/deploy compares it with the real thing."""

import json
from pathlib import Path

FILES = json.loads(Path(__file__).with_name("project_of_0_2.json").read_text(encoding="utf-8"))
RECORDED = {
    name: text.split("\n") for name, text in FILES.items() if name.startswith(("handlers/", "infra/", "template"))
}


def write_released_project(folder):
    for name, text in (FILES | {".crux-baseline.json": json.dumps({"files": RECORDED})}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


def replace_in(path, replacements):
    text = path.read_text()
    for old, new in replacements.items():
        assert old in text, old
        text = text.replace(old, new, 1)
    path.write_text(text)
