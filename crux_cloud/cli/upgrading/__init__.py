"""Bringing a project's copies of the template, the handlers and the build script to the library's version.

Three versions of each are compared: the *base*, which the library last gave the project; *mine*, which the project has
now; and the *new* one. What differs between the first two is the user's doing.
"""

from ._baseline import BASELINE, Baseline, library_files
from ._plan import Edit, Plan

__all__ = ["BASELINE", "Baseline", "Edit", "Plan", "library_files"]
