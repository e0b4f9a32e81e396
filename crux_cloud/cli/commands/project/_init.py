"""`crux init`: a new project that tests, builds and deploys as it stands, or a stack for a repository that exists."""

import os
import re
import tomllib
from contextlib import suppress
from pathlib import Path

import click
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from crux_cloud._errors import ConfigError, quote
from crux_cloud._packaging import DEFAULT_RUNTIME, RUNTIMES, every_file
from crux_cloud._project import (
    APP_REFERENCE,
    FILE_NAME,
    SAM_TEMPLATES,
    code_root,
    has_a_project,
    read_text,
    source_folders,
)
from crux_cloud.cli.output import say

from ._requirement import given_source, installed_source

# CloudFormation's rule. The length leaves room in the names that are derived from it.
_STACK_NAME = re.compile(r"[A-Za-z][A-Za-z0-9-]{0,63}")
_SCAFFOLD = Path(__file__).with_name("_scaffold")
_SAM_FILES = (*SAM_TEMPLATES, "samconfig.toml", "samconfig.yaml", "samconfig.yml")
_OF_A_NEW_PROJECT = (".gitignore", "Makefile", "README.md", "pytest.ini", "requirements.txt", "requirements-dev.txt")


@click.command()
@click.argument("folder")
@click.option("--app", metavar="MODULE:ATTRIBUTE", help="Where the app is, or is to be. A new project's is app:app.")
@click.option("--name", help="The stack's name. By default, it is the folder's.")
@click.option(
    "--requirement",
    metavar="PATH_OR_URL",
    help="Where the project gets crux-cloud. By default, where this copy was installed from.",
)
def command(folder: str, app: str | None, name: str | None, requirement: str | None) -> None:
    """Start a project in FOLDER, which may be new or in an existing repository. No file is overwritten."""
    place = Path(folder)
    name = _stack_name(folder, name)
    _refuse_another_stack(place)
    root = _existing_code(place, app)
    app = _checked_app(app or "app:app")
    module, _, attribute = app.partition(":")
    lacks_the_library = root is None or not _names_the_library(root)
    source = _source(requirement) if lacks_the_library else ""

    templates = {place / FILE_NAME: FILE_NAME, place / "samconfig.toml": "samconfig.toml"}
    templates[(root or place) / ".cruxignore"] = ".cruxignore"
    if root is None:
        templates |= {place / each: each for each in _OF_A_NEW_PROJECT}
    if sample := _place_for_sample(module, _folders_of_modules(root) if root else [place]):
        templates[sample] = "app.py"
        if root is None:
            templates[place / "tests/test_app.py"] = "test_app.py"
    values = {"name": name, "source": source, "module": module, "attribute": attribute, "runtime": _runtime(root)}
    files = {path: _filled(template, values) for path, template in templates.items() if not os.path.lexists(path)}
    _write(files)

    say(f"Wrote {', '.join(os.path.relpath(path) for path in files)}")
    if kept := [os.path.relpath(path) for path in templates if path not in files]:
        say(f"Kept your {', '.join(kept)}")
    say()
    for step in _next_steps(place, root, source):
        say(f"  {step}")


def _stack_name(folder: str, given: str | None) -> str:
    name = given or Path(os.path.abspath(folder)).name  # noqa: PTH100 - A link keeps its own name.
    if given is None and folder and Path(folder).is_dir():
        name = re.sub(r"[_. ]+", "-", name).strip("-")
    if not (folder and _STACK_NAME.fullmatch(name)):
        raise ConfigError(
            f"{quote(folder and name)} can't name a stack. Use up to 64 letters, digits and hyphens, "
            "starting with a letter, or give such a name with --name.",
            code="invalid_name",
        )
    return name


def _refuse_another_stack(place: Path) -> None:
    if place.exists() and not place.is_dir():
        raise ConfigError(f"{place} is a file. Choose another name.", code="not_empty")
    if has_a_project(place):
        raise ConfigError(f"{place.resolve()} has a crux-cloud project already.", code="not_empty")
    if found := [name for name in _SAM_FILES if (place / name).exists()]:
        raise ConfigError(
            f"{place / found[0]} belongs to another stack, and SAM could deploy either in place of the other. "
            f"Give this one a folder of its own, as in: crux init {place / 'flows'} --app MODULE:ATTRIBUTE",
            code="not_empty",
        )


def _existing_code(place: Path, app: str | None) -> Path | None:
    """Return the folder with the requirements of the code that the stack is for, or None for a new project."""
    root = code_root(place)
    if app is not None:
        return root
    if root == place.resolve() or (place / "app.py").exists() or (place / "app").exists():
        raise ConfigError(
            "There is code here already. Say where its App is, or is to be written, as in: --app acme.flows:app",
            code="not_empty",
        )
    return None


def _checked_app(app: str) -> str:
    if not APP_REFERENCE.fullmatch(app):
        raise ConfigError(f"{quote(app)} doesn't name an app. Write module:attribute, such as acme.flows:app.")
    return app


def _names_the_library(root: Path) -> bool:
    files = (root / "pyproject.toml", root / "requirements.txt")
    return any(file.is_file() and re.search(r"(?i)crux[-_]cloud", read_text(file)) for file in files)


def _source(requirement: str | None) -> str:
    return installed_source() if requirement is None else given_source(requirement)


def _folders_of_modules(root: Path) -> list[Path]:
    """Return the root's, and those of each project inside it, such as a member of its workspace."""
    projects = sorted(path.parent for path in every_file(root) if path.name == "pyproject.toml")
    return [folder for project in dict.fromkeys([root, *projects]) for folder in source_folders(project)]


def _place_for_sample(module: str, folders: list[Path]) -> Path | None:
    """Return where to write the app's module, or None if it exists."""
    parts = module.split(".")
    if any(path.exists() for each in folders for path in _files_of_module(each, parts)):
        return None
    with_its_package = (each for each in folders if (each / parts[0]).is_dir())
    return _files_of_module(next(with_its_package, folders[0]), parts)[0]


def _files_of_module(folder: Path, parts: list[str]) -> tuple[Path, Path]:
    return folder.joinpath(*parts).with_suffix(".py"), folder.joinpath(*parts, "__init__.py")


def _runtime(root: Path | None) -> str:
    """Choose the Python that the repository already uses, or else one that it allows."""
    if root is None:
        return DEFAULT_RUNTIME
    used = re.findall(r"3\.\d+", read_text(root / ".python-version")) if (root / ".python-version").is_file() else []
    allowed = SpecifierSet()
    if (root / "pyproject.toml").is_file():
        with suppress(tomllib.TOMLDecodeError, KeyError, InvalidSpecifier):  # The build reports what is wrong with it.
            allowed = SpecifierSet(tomllib.loads(read_text(root / "pyproject.toml"))["project"]["requires-python"])
    choices = [*(f"python{each}" for each in used), DEFAULT_RUNTIME, *reversed(RUNTIMES)]
    fitting = (each for each in choices if each in RUNTIMES and f"{each.removeprefix('python')}.99" in allowed)
    return next(fitting, DEFAULT_RUNTIME)


def _filled(template: str, values: dict[str, str]) -> str:
    text = (_SCAFFOLD / f"{template.removeprefix('.')}.in").read_text(
        encoding="utf-8"
    )  # Package data has no dot-files.
    return re.sub(r"\{\{(\w+)\}\}", lambda found: values[found[1]], text)


def _write(files: dict[Path, str]) -> None:
    """Write all or none. Half a project would make the next try fail too."""
    made: list[Path] = []
    try:
        for path, text in files.items():
            for folder in reversed([folder for folder in path.parents if not folder.exists()]):
                folder.mkdir()
                made.append(folder)
            with path.open("x", encoding="utf-8", newline="\n") as file:
                made.append(path)
                file.write(text)
    except OSError as error:
        for path in reversed(made):
            (path.rmdir if path.is_dir() else path.unlink)()
        raise ConfigError(f"Couldn't write {error.filename}: {error.strerror}.") from None


def _next_steps(place: Path, root: Path | None, source: str) -> list[str]:
    steps = []
    if root and source and (root / "pyproject.toml").exists() and not (root / "requirements.txt").exists():
        steps = [f'uv add "crux-cloud @ {source}"', f'uv add --dev "crux-cloud[local] @ {source}"']
    elif root and source:
        steps = [f"Add this to the requirements that you deploy: crux-cloud @ {source}"]
    if place.resolve() != Path.cwd():
        steps.append(f"cd {place}")
    if root is None:
        steps += ["make test", ". .venv/bin/activate"]
    return [*steps, "crux dev", "crux build && sam deploy"]
