"""The parts of `crux dev`."""

from ._console import capture_logs, say
from ._narrator import Narrator
from ._project import Project, project_here
from ._secrets import answering, read_secrets
from ._server import DevServer

__all__ = ["DevServer", "Narrator", "Project", "answering", "capture_logs", "project_here", "read_secrets", "say"]
