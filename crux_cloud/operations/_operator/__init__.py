"""`Operator`, which is put together from one class of operations for each subject."""

from .operator import OPERATIONS, Operator

__all__ = ["OPERATIONS", "Operator"]
