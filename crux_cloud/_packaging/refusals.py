"""Why a build stops."""

from __future__ import annotations

from crux_cloud._errors import ConfigError


def refusal(message: str, detail: str = "") -> ConfigError:
    """The message has the cause and the remedy. The detail is what a tool printed, or a list of files."""
    error = ConfigError(message, code="build_refused")
    if detail.strip():
        error.add_note(detail.rstrip())
    return error
