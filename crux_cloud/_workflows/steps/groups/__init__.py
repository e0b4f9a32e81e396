"""The primitives that have branches: `step.all` and `step.race`."""

from .all import plan_all
from .group import MAX_BRANCHES, MAX_NESTING, Group, check_group
from .race import plan_race

__all__ = ["MAX_BRANCHES", "MAX_NESTING", "Group", "check_group", "plan_all", "plan_race"]
