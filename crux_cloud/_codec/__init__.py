"""Users' values as text, and back: JSON, schemas, exact Python types and matches. Nothing here does I/O."""

from importlib import import_module
from typing import TYPE_CHECKING

from .annotations import annotation_of, match_validator_for, needs_schema, schema_for, signature_of, written_annotation
from .exact import TypeSource, decode_result, encode_result
from .fingerprints import Fingerprints, fingerprint, parts_within
from .inputs import decode_input, encode_input, event_as_input, input_digest, is_exact, parse_input
from .json_text import canonical, checked_text, compact_json, digest, parse_json, read_stored_json
from .limits import MAX_BYTES, too_large
from .matching import MISSING, FieldPath, Match, Paths, channel_of, log_channel, value_at
from .models import is_container
from .payloads import normalize

if TYPE_CHECKING:
    from .schemas import LenientJsonSchema, Schema
from .inputs import decode_in_pieces
from .outputs import ItemError, join_outcomes, read_outcomes, write_outcomes

__all__ = [
    "MAX_BYTES",
    "MISSING",
    "FieldPath",
    "Fingerprints",
    "ItemError",
    "LenientJsonSchema",
    "Match",
    "Paths",
    "Schema",
    "TypeSource",
    "annotation_of",
    "canonical",
    "channel_of",
    "checked_text",
    "compact_json",
    "decode_in_pieces",
    "decode_input",
    "decode_result",
    "digest",
    "encode_input",
    "encode_result",
    "event_as_input",
    "fingerprint",
    "input_digest",
    "is_container",
    "is_exact",
    "join_outcomes",
    "log_channel",
    "match_validator_for",
    "needs_schema",
    "normalize",
    "parse_input",
    "parse_json",
    "parts_within",
    "read_outcomes",
    "read_stored_json",
    "schema_for",
    "signature_of",
    "too_large",
    "value_at",
    "write_outcomes",
    "written_annotation",
]

# These load pydantic, which an app without models shouldn't wait for.
_ON_FIRST_USE = {"LenientJsonSchema": ".schemas", "Schema": ".schemas"}


def __getattr__(name: str) -> object:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_ON_FIRST_USE[name], __name__), name)
