"""Checking that a stack works, and mending what an operator can: dead letters and shapes."""

from .checks import Check
from .dead_letters import count_dead_letters, list_dead_letters, redrive_dead_letters
from .doctor import examine_stack
from .shapes import grow_shape, retire_unused_shape
from .verification import verify

__all__ = [
    "Check",
    "count_dead_letters",
    "examine_stack",
    "grow_shape",
    "list_dead_letters",
    "redrive_dead_letters",
    "retire_unused_shape",
    "verify",
]
