"""Can a backlog take all of the account's Lambda concurrency?"""

from __future__ import annotations

from crux_cloud.store import queue_caps, unreserved_concurrency
from crux_cloud.values._errors import StoreError

from ._target import Target

# For the API, the relay, the sweeper, and ingest when a service invokes it.
_LEAST_SPARE = 4
_SMALLEST_CAP = 2


def check_concurrency(target: Target) -> tuple[bool, str]:
    own_caps = [int(cap) for cap in target.output("MaximumConcurrency").split(",")]
    try:
        quota = unreserved_concurrency()
        sources = dict(queue_caps(target.output("IngestFunctionArn")))
    except StoreError as error:
        return True, f"Not checked: it needs lambda:GetAccountSettings and lambda:ListEventSourceMappings. {error}"
    sources.pop(target.output("IngestQueueArn"), None)
    if uncapped := [arn for arn, cap in sources.items() if cap is None]:
        return False, f"{uncapped[0]} can take the whole quota of {quota:,}. Give its mapping a MaximumConcurrency."

    total = sum(own_caps) + sum(filter(None, sources.values()))
    allowed = quota - max(_LEAST_SPARE, quota // 10)
    found = f"The queues may run {total:,} functions at once, and the account's quota is {quota:,}."
    if total <= allowed:
        return True, found
    lowest = _SMALLEST_CAP * (len(own_caps) + len(sources))
    lowering = f", or lower each MaximumConcurrency until they add up to {allowed:,}" if allowed >= lowest else ""
    return False, f"{found} A backlog would starve the API and the relay. Ask AWS for a higher quota{lowering}."
