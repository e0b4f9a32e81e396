"""The tutorial's files work together, in a new project."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
TUTORIAL = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")


def python(folder, *args):
    result = subprocess.run([sys.executable, "-m", *args], cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_its_tests_pass_and_print_what_it_shows(tmp_path):
    python(tmp_path, "crux_cloud.cli", "init", "shop", "--requirement", str(ROOT))
    files = re.findall(r"Put this in `(\S+)`.*?```py(?:thon)?\n(.*?)```", TUTORIAL, re.DOTALL)
    assert len(files) == TUTORIAL.count("```py")
    for name, code in files:
        (tmp_path / "shop" / name).write_text(code, encoding="utf-8")

    output = python(tmp_path / "shop", "pytest", "-qs")
    assert re.findall(r"\d+ passed", TUTORIAL)[-1] in output
    assert re.search(r"test_crash.py\n```\n\n```text\n(.*?)^\.$", TUTORIAL, re.DOTALL | re.MULTILINE)[1] in output
