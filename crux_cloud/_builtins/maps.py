"""The built-in workflows that carry out a `step.map`. Their plans are in `_workflows/maps/`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from crux_cloud._errors import ConfigError
from crux_cloud._store import MAP_PAGE, MAP_ROOT
from crux_cloud._workflows import Definition, Step, Workflows


class _MapWorkflow(Definition):
    def __init__(self, name: str, body: Callable[[Any, Any], Any], others: Mapping[str, Definition]) -> None:
        super().__init__(name, body)
        self._others = others

    def typed_input(self, plain: Any, option: object = None) -> Any:
        """Refuse items that this code has no workflow for. After a deploy, that pins the run to its earlier build."""
        if isinstance(plain, dict):
            child = self._others.get(plain["workflow"])
            if child is None:
                raise ConfigError(f"There is no workflow named {plain['workflow']!r}.", code="code_changed")
            for item in plain["items"]:
                child.typed_input(item)
        return plain

    def output_text(self, output: Any) -> str:
        return str(output)  # Its plan has written it.


def add_maps(workflows: Workflows) -> None:
    def body(step: Step, _input: None) -> Any:
        return step._part_of_map(workflows.definitions)  # noqa: SLF001

    for name in (MAP_ROOT, MAP_PAGE):
        workflows.add(_MapWorkflow(name, body, others=workflows.definitions))
