"""Converting a project of release 0.2, which held copies of the library's files, to one that has only a crux.yaml."""

from ._conversion import Conversion, is_converted

__all__ = ["Conversion", "is_converted"]
