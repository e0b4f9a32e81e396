"""`crux init`: a new project that tests, builds and deploys as it stands."""

import re
import shutil
from pathlib import Path

import click

from crux_cloud._errors import ConfigError, quote
from crux_cloud.cli.upgrading import BASELINE, Baseline, library_files

from ._requirement import given_source, installed_source

# It names the stack too, so CloudFormation's rule applies. The length leaves room in the names derived from it.
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9-]{0,63}")
_SCAFFOLD = Path(__file__).with_name("_scaffold")
# Package data is flat and has no dot-files.
_PATHS_IN_PROJECT = {"cruxignore": ".cruxignore", "gitignore": ".gitignore", "test_app.py": "tests/test_app.py"}


@click.command()
@click.argument("name")
@click.option(
    "--requirement",
    metavar="PATH_OR_URL",
    help="Where the project gets crux-cloud. By default, where this copy was installed from.",
)
def command(name: str, requirement: str | None) -> None:
    """Write a new project in the folder NAME."""
    if not _NAME.fullmatch(name):
        raise ConfigError(
            f"{quote(name)} can't name a stack. Use up to 64 letters, digits and hyphens, starting with a letter.",
            code="invalid_name",
        )
    source = installed_source() if requirement is None else given_source(requirement)
    stack = library_files()
    files = _scaffold(name, source) | stack | {BASELINE: Baseline(stack).text()}
    try:
        _write(Path(name), files)
    except OSError as error:
        raise ConfigError(f"Couldn't write {name}/: {error.strerror}.") from None
    click.echo(f"Created {name}/, which gets crux-cloud from {source}\n")
    click.echo(f"  cd {name}\n  make test\n  make dev\n  sam build && sam deploy")


def _scaffold(name: str, source: str) -> dict[str, str]:
    return {
        _PATHS_IN_PROJECT.get(path.stem, path.stem): _read(path).replace("{{name}}", name).replace("{{source}}", source)
        for path in _SCAFFOLD.glob("*.in")
    }


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def _write(folder: Path, files: dict[str, str]) -> None:
    existed = folder.exists()
    if existed and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigError(f"{folder} exists and is not an empty folder. Choose another name.", code="not_empty")
    folder.mkdir(exist_ok=True)
    try:
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8", newline="\n")
    except OSError:
        if not existed:  # Half a project would make the next try fail too.
            shutil.rmtree(folder, ignore_errors=True)
        raise
