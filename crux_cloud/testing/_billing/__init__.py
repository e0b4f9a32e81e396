"""Stands in for AWS's bill."""

from .cost import Cost
from .meter import Meter

__all__ = ["Cost", "Meter"]
