"""Stands in for CloudFormation: a template's resources, with their references resolved."""

from .intrinsics import ACCOUNT, REGION, Json, Place, as_text
from .template import Resource, Template, load_template, parameter_defaults

__all__ = [
    "ACCOUNT",
    "REGION",
    "Json",
    "Place",
    "Resource",
    "Template",
    "as_text",
    "load_template",
    "parameter_defaults",
]
