"""What can be wrong with a schedule at a tick. Only the code is stored, since an error's text may quote the input."""

from __future__ import annotations

from crux_cloud._types import Failure


class Problem:
    UNKNOWN_WORKFLOW = "unknown_workflow"
    INVALID_WORKFLOW = "invalid_workflow"
    INVALID_INPUT = "invalid_input"
    INVALID_KEY = "invalid_key"
    INVALID_TAGS = "invalid_tags"
    INVALID_CRON = "invalid_cron"


_SEE_THE_RUN = "Its last run has the error. Mend the code, or put the schedule with another input."
_MESSAGES = {
    Problem.UNKNOWN_WORKFLOW: (
        "The deployed code has no workflow {workflow!r}, so its ticks start nothing. "
        "Deploy the workflow, or delete the schedule."
    ),
    Problem.INVALID_WORKFLOW: (
        "Workflow {workflow!r} now has a batch= or a debounce=, so its ticks start nothing. "
        "Put the schedule with another workflow, or delete it."
    ),
    Problem.INVALID_INPUT: f"Its input no longer fits workflow {{workflow!r}}. {_SEE_THE_RUN}",
    Problem.INVALID_KEY: f"The key= of workflow {{workflow!r}} failed on it, or took over a second. {_SEE_THE_RUN}",
    Problem.INVALID_TAGS: f"The tags= of workflow {{workflow!r}} failed on it, or took over a second. {_SEE_THE_RUN}",
    Problem.INVALID_CRON: "The deployed code doesn't know its time zone. Give it another, or deploy a newer tzdata.",
}


def describe(code: str, workflow: str) -> Failure:
    message = _MESSAGES.get(code, "A newer release of crux-cloud has found a problem with it.")
    return Failure(code, message.format(workflow=workflow))
