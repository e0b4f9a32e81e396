"""`step.continue_as_new`, which ends the body."""

from __future__ import annotations

from typing import Any

from crux_cloud._errors import ConfigError
from crux_cloud._workflows.declaring import Definition
from crux_cloud._workflows.journal import MAIN
from crux_cloud._workflows.replay import Branch, Plan
from crux_cloud._workflows.unwinding import Continue


def plan_continue(branch: Branch, definition: Definition, given: Any) -> Plan[None]:
    if branch.path != MAIN:
        raise ConfigError(
            "Only a workflow's body can continue as new. Have the branch or task return, and do it there."
        )
    text, _ = definition.accept_input(given, keyed=False)
    yield from ()  # It has no commands, but must raise only once it is driven.
    raise Continue(text)
