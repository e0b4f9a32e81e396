"""The lines that `crux dev` prints. All text is escaped here, whoever wrote it."""

import io
import logging
import re
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path

import click

from crux_cloud.cli._printable import printable

_MAX_LINE = 2000
_COLOURS = {
    "event": "cyan",
    "run": "green",
    "wait": "blue",
    "retry": "yellow",
    "warning": "yellow",
    "failed": "red",
    "error": "red",
}
# The library's frames at the top of a traceback, where frames of the developer's own follow them.
_LIBRARY_FRAMES = re.compile(r'(?<=last\):\n)(  File "[^\n]*[/\\]crux_cloud[/\\].*\n(    .*\n)*+)++(?=  File)')
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def say(kind: str, text: str, detail: str = "") -> None:
    """Print one line, and under it the lines of `detail`."""
    label = click.style(f"{kind:<7}", fg=_COLOURS.get(kind))
    lines = [f"{click.style(time.strftime('%H:%M:%S'), dim=True)} {label} {_escaped(text)}"]
    if detail:
        lines += [f"{'':17}{_escaped(line)}" for line in _LIBRARY_FRAMES.sub("", detail).rstrip().split("\n")]
    with suppress(OSError):  # A closed pipe must not fail the write that is being reported.
        click.echo("\n".join(lines))


def run_label(workflow: str, run_id: str) -> str:
    """Name a run by its workflow and the end of its id, which is the random part."""
    return f"{workflow}[{run_id[-6:]}]"


def capture_logs(project: Path) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # So that a step's print() shows at once, through a pipe too.
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    for name, level in (("", logging.WARNING), (".testing", logging.WARNING), (".run", logging.DEBUG)):
        logger = logging.getLogger(f"crux_cloud{name}")
        logger.handlers = [_Handler()]
        logger.propagate = False
        logger.setLevel(level)

    def is_wanted(record: logging.LogRecord) -> bool:
        path = Path(record.pathname)
        is_the_apps_own = path.is_relative_to(project) and "site-packages" not in path.parts
        return is_the_apps_own or record.levelno >= logging.WARNING

    of_the_app = _Handler()
    of_the_app.addFilter(is_wanted)
    logging.basicConfig(level=logging.INFO, handlers=[of_the_app], force=True)


def _escaped(text: str) -> str:
    return printable(text[:_MAX_LINE]) + ("..." if len(text) > _MAX_LINE else "")


def _kind_of(record: logging.LogRecord) -> str:
    if record.levelno >= logging.ERROR:
        return "error"
    return "warning" if record.levelno > logging.INFO else "log"


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = record.getMessage()
        except Exception:
            text = f"{record.msg} (its arguments don't fit)"
        fields = {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
        if "run_id" in fields:
            text = f"{run_label(str(fields.pop('workflow', 'run')), str(fields.pop('run_id')))} {text}"
        error = record.exc_info[1] if record.exc_info else None
        # The engine keeps an exception's message out of a deployed log. Here its reader is its author.
        if fields.pop("frames", None):
            error = error or sys.exception()
        text += "".join(f" {name}={value}" for name, value in fields.items() if value is not None)
        say(_kind_of(record), text, "".join(traceback.format_exception(error)) if error else "")
