"""Deliveries signed as a webhook's sender would sign them."""

import base64
import secrets
import time
import uuid
from typing import Any

import boto3

from crux_cloud._app import App, runtime_of
from crux_cloud._codec import compact_json, normalize
from crux_cloud._errors import ConfigError


def signed_delivery(
    app: App, name: str, payload: Any, kind: str | None, delivery_id: str | None
) -> tuple[bytes, dict[str, str]]:
    webhook = runtime_of(app).webhooks.get(name)
    if webhook is None:
        raise ConfigError(f"The app has no webhook named {name!r}. Declare it with app.webhook().")
    payload, timestamp = normalize(payload), str(int(time.time()))
    if webhook.scheme == "stripe":
        payload = {**payload, "id": delivery_id or payload.get("id") or f"evt_{uuid.uuid4().hex}"}
    if webhook.scheme != "github" and kind:
        payload = {**payload, "type": kind}
    body, delivery_id = compact_json(payload).encode(), delivery_id or str(uuid.uuid4())
    signature = webhook.signature(_secret(webhook.secret_parameter), body, timestamp, delivery_id)
    headers = {
        "stripe": {"Stripe-Signature": f"t={timestamp},{signature}"},
        "github": {"X-Hub-Signature-256": signature, "X-GitHub-Delivery": delivery_id, "X-GitHub-Event": kind or ""},
        "standard": {"webhook-signature": signature, "webhook-id": delivery_id, "webhook-timestamp": timestamp},
    }
    return body, {"Content-Type": "application/json", **headers[webhook.scheme]}


def _secret(parameter: str) -> str:
    ssm = boto3.client("ssm")
    try:
        return str(ssm.get_parameter(Name=parameter, WithDecryption=True)["Parameter"]["Value"])
    except ssm.exceptions.ParameterNotFound:
        secret = f"whsec_{base64.b64encode(secrets.token_bytes(24)).decode()}"
        ssm.put_parameter(Name=parameter, Value=secret, Type="SecureString")
        return secret
