"""A user's project: where its code is, and its crux.yaml, merged over the library's template."""

from .checking import fault_in_value
from .folders import (
    APP_REFERENCE,
    FILE_NAME,
    OLD_PROJECTS_RECORD,
    SAM_TEMPLATES,
    code_root,
    has_a_project,
    source_folders,
)
from .intrinsics import ACCOUNT, REGION, Place, Resolver, Unreadable, as_text
from .merging import COLLECTIONS, is_mapping, item_name, with_globals
from .references import names_used
from .spelling import suggestion
from .stack import FUNCTIONS, Stack, library_template, read_stack, stack_of
from .yaml_files import Json, Removal, parse_yaml, read_text, to_yaml

__all__ = [
    "ACCOUNT",
    "APP_REFERENCE",
    "COLLECTIONS",
    "FILE_NAME",
    "FUNCTIONS",
    "OLD_PROJECTS_RECORD",
    "REGION",
    "SAM_TEMPLATES",
    "Json",
    "Place",
    "Removal",
    "Resolver",
    "Stack",
    "Unreadable",
    "as_text",
    "code_root",
    "fault_in_value",
    "has_a_project",
    "is_mapping",
    "item_name",
    "library_template",
    "names_used",
    "parse_yaml",
    "read_stack",
    "read_text",
    "source_folders",
    "stack_of",
    "suggestion",
    "to_yaml",
    "with_globals",
]
