"""Each recipe's example runs as a script, and prints what the page shows."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/recipes.md").read_text(encoding="utf-8")
OUTPUTS = dict(re.findall(r"python (examples/[\w/]+\.py)\n```\n\n```text\n(.*?)```", PAGE, re.DOTALL))


def test_every_recipe_shows_its_output():
    assert len(OUTPUTS) == PAGE.count("\n## ") > 0


@pytest.mark.parametrize("script", OUTPUTS)
def test_a_recipe_prints_what_the_page_shows(script, capsys):
    runpy.run_path(str(ROOT / script), run_name="__main__")
    assert capsys.readouterr().out == OUTPUTS[script]
