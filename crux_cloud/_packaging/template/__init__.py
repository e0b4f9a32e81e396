"""The template that a build writes: pointed at the package, and made to publish a version of the worker."""

from .code import (
    deployable,
    functions_of_the_package,
    move_paths,
    refuse_code_that_needs_building,
    resources_with_local_files,
)
from .publishing import publish_each_change, resolve_parameters_first

__all__ = [
    "deployable",
    "functions_of_the_package",
    "move_paths",
    "publish_each_change",
    "refuse_code_that_needs_building",
    "resolve_parameters_first",
    "resources_with_local_files",
]
