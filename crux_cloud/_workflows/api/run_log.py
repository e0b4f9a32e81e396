"""`step.log`."""

from __future__ import annotations

import logging
from typing import Any

from crux_cloud._workflows.replay import Branch


class RunLog(logging.LoggerAdapter):  # type: ignore[type-arg]
    """A logger that names the run and the step, and is silent while the branch repeats what it did before."""

    def __init__(self, branch: Branch) -> None:
        super().__init__(logging.getLogger("crux_cloud.run"))
        self._branch = branch

    def isEnabledFor(self, level: int) -> bool:  # noqa: N802
        return not self._branch.is_repeating and super().isEnabledFor(level)

    def process(self, msg: Any, kwargs: Any) -> tuple[Any, Any]:
        run = self._branch.lease.run
        record = self._branch.record
        own = {"run_id": run.id, "workflow": run.workflow, "step": record.name if record else None}
        given = kwargs.get("extra") or {}
        return msg, {**kwargs, "extra": {**own, **given}}
