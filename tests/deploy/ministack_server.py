"""ministack, with its IAM mended where it refuses what AWS allows. Its own Python runs this file."""

import sys

from ministack.app import main
from ministack.core import iam_actions

action_of = iam_actions.extract_iam_action


def action_as_on_aws(*request):
    """A batch of SQS requests needs the permission of a single one. There is no action sqs:SendMessageBatch."""
    action = action_of(*request)
    return action.removesuffix("Batch") if action and action.startswith("sqs:") else action


if __name__ == "__main__":
    iam_actions.extract_iam_action = action_as_on_aws
    sys.exit(main())
