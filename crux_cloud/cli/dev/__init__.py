"""The parts of `crux dev`."""

from ._console import capture_logs, say
from ._narrator import Narrator
from ._project import Project
from ._secrets import answering, read_secrets
from ._server import DevServer

__all__ = ["DevServer", "Narrator", "Project", "answering", "capture_logs", "read_secrets", "say"]
