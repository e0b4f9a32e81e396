"""Lambda event in, engine call, response out. A function imports only its own module, to start quickly."""

from ._starting import load_app, make_handler

__all__ = ["load_app", "make_handler"]
