"""What the HTTP API shares with its callers: problems, documents, API keys and webhook signatures."""

from .api_keys import GRANTS, READ, Caller, caller_with, create_key, key_in, was_made_for_dev
from .documents import as_json
from .problems import EXACT, from_problem, to_problem
from .webhooks import Webhook, WebhookScheme

__all__ = [
    "EXACT",
    "GRANTS",
    "READ",
    "Caller",
    "Webhook",
    "WebhookScheme",
    "as_json",
    "caller_with",
    "create_key",
    "from_problem",
    "key_in",
    "to_problem",
    "was_made_for_dev",
]
