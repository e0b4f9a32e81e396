"""Durable agents with pydantic-ai. It needs the `[pydantic-ai]` extra."""

try:
    from ._durability import CruxDurability
    from ._questions import Ask
except ModuleNotFoundError as error:
    error.add_note("crux_cloud.pydantic_ai needs the extra: install crux-cloud[pydantic-ai].")
    raise

__all__ = ["Ask", "CruxDurability"]
