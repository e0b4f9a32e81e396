"""An emulator in another process, such as LocalStack or ministack, as a cloud's backend."""

from .account import Emulator
from .connection import place_at

__all__ = ["Emulator", "place_at"]
