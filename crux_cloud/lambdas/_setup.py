"""What every function does as it starts."""

from __future__ import annotations

import importlib
import json
import logging
import os
from typing import Any

from aws_lambda_powertools import Logger
from aws_lambda_powertools.logging.utils import copy_config_to_registered_loggers

from crux_cloud._app import App, runtime_of
from crux_cloud._errors import ConfigError, quote
from crux_cloud._store import Location
from crux_cloud._user_code import loggable
from crux_cloud._util import well_formed

Json = dict[str, Any]


def find_app(reference: str | None) -> App:
    """Return the app at `module:attribute`, or else the one that `CRUX_APP` names, as this function's stack runs it."""
    if reference is None:
        app = find_app(setting("CRUX_APP"))
        # A stack's stream and queues serve its own table, whatever stack= or table= says for use from outside.
        runtime_of(app).bus.location = Location()
        return app
    module, _, attribute = reference.partition(":")
    found = getattr(importlib.import_module(module), attribute, None) if module and attribute else None
    if not isinstance(found, App):
        raise ConfigError(f"{quote(reference)} is not an App. Name one as module:attribute, such as shop:app.")
    return found


def setting(name: str) -> str:
    if value := os.environ.get(name):
        return value
    raise ConfigError(f"{name} is not set. The library's template sets it. Run `crux build`, and deploy.")


def structured_logs() -> Logger:
    """Return a logger of JSON lines with the invocation's ids, and have the engine's own logger write those too."""
    logger = Logger(json_serializer=_as_line)
    logger.registered_handler.addFilter(_without_messages_of_exceptions)
    copy_config_to_registered_loggers(source_logger=logger, include={"crux_cloud"})
    return logger


def _as_line(fields: Json) -> str:
    """Write a record as JSON. A line with a lone surrogate could not be printed, and would be lost."""
    return well_formed(json.dumps(fields, default=str, separators=(",", ":"), ensure_ascii=False))


def _without_messages_of_exceptions(record: logging.LogRecord) -> bool:
    """Take exceptions' messages out of the engine's log records, since they may quote a payload.

    What users log themselves, through `step.log` too, stays as it is.
    """
    if record.name == "crux_cloud" and record.exc_info and record.exc_info[1] is not None:
        vars(record).update(loggable(record.exc_info[1]), exc_info=None)
    return True
