"""`crux check`: what a deploy of this folder's code would do to a stack's live runs."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

import click

from crux_cloud._app import App, runtime_of
from crux_cloud._errors import ConfigError, CruxError, RunError, quote
from crux_cloud.cli._exits import Exit
from crux_cloud.cli.dev import project_here
from crux_cloud.cli.operating import deployed_stack_option, json_option, reach_stack
from crux_cloud.cli.output import heading, print_json, progress, say, table
from crux_cloud.operations import check_live_runs

if TYPE_CHECKING:
    from crux_cloud.operations import CheckReport


@click.command()
@click.argument("app", required=False)
@deployed_stack_option
@click.option("--workflow", metavar="NAME", help="Only this workflow's runs.")
@json_option
def command(app: str | None, stack: str, workflow: str | None, as_json: bool) -> None:
    """Replay the stack's live runs against the local code, with no effects. It exits with 5 if any don't fit.

    APP is module:attribute. The default is the App parameter of ./crux.yaml.
    """
    with redirect_stdout(sys.stderr), progress() as show:  # What the app's code prints is no part of the result.
        loaded = _load(app)
        target = reach_stack(stack)
        known = {*runtime_of(loaded).workflows.definitions, *(target.manifest() or {}).get("workflows", ())}
        report = check_live_runs(
            loaded, target, workflow, lambda done, total: show(f"Replayed {done:,} of {total:,} runs", done, total)
        )
    if workflow is not None and workflow not in known and not report["checked"]:
        raise RunError(f"There is no workflow {quote(workflow)}, here or in the stack.", code="not_found")
    if as_json:
        print_json(report)
    else:
        _show(report)
    sys.exit(Exit.UNHEALTHY if report["misfits"] else Exit.OK)


def _load(reference: str | None) -> App:
    project = project_here(reference, "check")
    try:
        return project.load()
    except CruxError:
        raise
    except Exception as error:
        raise ConfigError(
            f"{project.reference} can't be imported here: {type(error).__name__}: {error}. "
            "Install its requirements, and set the variables that it reads."
        ) from error


def _show(report: CheckReport) -> None:
    checked = f"{report['checked']:,} live run{'' if report['checked'] == 1 else 's'}"
    if not report["misfits"]:
        say(f"The code fits all {checked}." if report["checked"] > 1 else f"The code fits the stack's {checked}.")
        return
    rows = (
        [each["workflow"], each["runs"], each["outcome"], each["examples"][0], each["reason"]]
        for each in report["misfits"]
    )
    table(["WORKFLOW", "RUNS", "WOULD BE", "SUCH AS", "WHY THE CODE DOESN'T FIT"], rows)
    heading(f"Of {checked}, {report['pinned']:,} would be pinned to their builds, and get no fixes.")
    if report["failing"]:
        say(f"{report['failing']:,} would fail, since they have been on no build yet.", bold=True)
