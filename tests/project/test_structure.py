"""Folders stay small and say what they are for, and only the store reaches its table."""

import ast
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[2]
MOST_FILES_IN_A_FOLDER = 15
MAY_USE_THE_TABLE = ("crux_cloud/_store", "crux_cloud/testing")


def python_files(folder):
    return sorted(path.relative_to(ROOT) for path in (ROOT / folder).rglob("*.py"))


def parse(path):
    return ast.parse((ROOT / path).read_text(encoding="utf-8"))


def test_no_folder_has_too_many_files():
    counts = Counter(path.parent for path in python_files("crux_cloud") + python_files("tests"))
    assert {folder: count for folder, count in counts.items() if count > MOST_FILES_IN_A_FOLDER} == {}


def test_every_package_has_a_docstring():
    packages = [path for path in python_files("crux_cloud") if path.name == "__init__.py"]
    assert packages
    assert [path for path in packages if not ast.get_docstring(parse(path))] == []


def test_only_the_store_uses_its_table():
    """Types aren't known here, so any attribute that is named `table` counts."""
    uses = [
        f"{path}:{node.lineno}"
        for path in python_files("crux_cloud")
        if not any(path.is_relative_to(folder) for folder in MAY_USE_THE_TABLE)
        for node in ast.walk(parse(path))
        if isinstance(node, ast.Attribute) and node.attr == "table"
        if not (path.is_relative_to("crux_cloud/cdk") and isinstance(node.ctx, ast.Store))  # It declares CruxApp.table.
    ]
    assert uses == []
