"""`step.log`."""

from __future__ import annotations

import logging
from typing import Any

from crux_cloud._workflows.replay import Branch


class RunLog(logging.LoggerAdapter):  # type: ignore[type-arg]
    def __init__(self, branch: Branch) -> None:
        super().__init__(logging.getLogger("crux_cloud.run"))
        self._branch = branch

    def isEnabledFor(self, level: int) -> bool:  # noqa: N802
        return not self._branch.is_repeating and super().isEnabledFor(level)

    def process(self, msg: Any, kwargs: Any) -> tuple[Any, Any]:
        run = self._branch.lease.run
        return msg, {
            **kwargs,
            "extra": {
                "run_id": run.id,
                "workflow": run.workflow,
                "step": self._branch.record and self._branch.record.name,
                **(kwargs.get("extra") or {}),
            },
        }
