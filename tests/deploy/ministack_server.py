"""ministack, mended where it refuses what AWS allows, or stops answering. Its own Python runs this file."""

import shutil
import sys
import threading

from ministack.app import main
from ministack.core import iam_actions, lambda_runtime

action_of = iam_actions.extract_iam_action


def action_as_on_aws(*request):
    """A batch of SQS requests needs the permission of a single one. There is no action sqs:SendMessageBatch."""
    action = action_of(*request)
    return action.removesuffix("Batch") if action and action.startswith("sqs:") else action


def discard_code_in_the_background(worker):
    """ministack answers no request while it deletes a function's files, which takes 20 s on a slow disk."""
    if worker._tmpdir:
        threading.Thread(
            target=shutil.rmtree, args=[worker._tmpdir], kwargs={"ignore_errors": True}, daemon=True
        ).start()


if __name__ == "__main__":
    iam_actions.extract_iam_action = action_as_on_aws
    lambda_runtime.Worker._discard_tmpdir = discard_code_in_the_background
    sys.exit(main())
