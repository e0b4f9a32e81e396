"""What goes where in the package: the project's files, those of its requirements, and the handlers."""

from __future__ import annotations

import ast
import filecmp
import os
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from crux_cloud._project import library_template
from crux_cloud._release import library_version

from .distributions import Distribution
from .refusals import refusal
from .selection import Selection, every_file

LIBRARY = "crux-cloud"
_LOCAL_TOOLS = tuple(
    f"crux_cloud/{name}/"
    for name in ("_packaging", "_project", "_stack", "cdk", "cli", "dashboard", "operations", "testing")
)

Files = dict[str, Path]
"""Files on this machine, by their paths in the package."""


@dataclass
class Contents:
    own: Files = field(default_factory=dict)
    """The code of the project and of its local requirements, which changes from build to build."""
    required: Files = field(default_factory=dict)
    handlers: dict[str, str] = field(default_factory=dict)
    """Where the library's handlers are, as Lambda's `Handler`, by name."""

    @property
    def files(self) -> Files:
        return self.required | self.own


def gather(root: Path, app: str, distributions: list[Distribution], began: int) -> Contents:
    """`began` is the time in nanoseconds before which no local project was built."""
    library = _checked_library(distributions)
    selection, contents = Selection(root), Contents()
    local = [each for each in distributions if each.folder and each is not library]
    for each in distributions:
        if each not in local:
            contents.required |= {path: file for path, file in each.files.items() if not path.startswith(_LOCAL_TOOLS)}

    source = root / "src" if _is_under_src(root, app) else root
    for each in local:
        assert each.folder
        shipped = selection.files_in(each.folder)
        others = sorted(set(every_file(each.folder)) - set(shipped))
        its_source = _source_folder(each, shipped)
        _add(contents, _of_local_project(each, its_source, shipped, others, began))
        if each.folder == root and its_source != root:
            source = its_source
    inner_projects = [each.folder for each in distributions if each.folder and root in each.folder.parents]
    shipped = [file for file in selection.files_in(root) if not any(map(file.is_relative_to, inner_projects))]
    _add(contents, _placed(shipped, source))
    _add(contents, _placed([file for file in shipped if not file.is_relative_to(source)], root))
    selection.check_that_named_files_exist()

    _add_handlers(contents, library)
    _refuse_shadows(contents)
    return contents


def _checked_library(distributions: list[Distribution]) -> Distribution:
    """The stack's template comes from this copy of the library, so the functions must run one that has the same."""
    library = next((each for each in distributions if each.name == LIBRARY), None)
    if library is None:
        raise refusal(
            "The requirements don't install crux-cloud. Add it by its path or URL, and not only for development. "
            "If the app is in a member of a workspace, put crux.yaml in that member's folder."
        )
    template = library.files.get("crux_cloud/_stack/template.yaml")
    if library.version != library_version() or not template or template.read_text("utf-8") != library_template():
        raise refusal(
            f"The requirements install a crux-cloud {library.version} that differs from this command's, which is "
            f"{library_version()}. Name this one in them, or install that one and build with it."
        )
    return library


def _is_under_src(root: Path, app: str) -> bool:
    top = app.partition(":")[0].partition(".")[0]
    return (root / "src" / top).is_dir() or (root / "src" / f"{top}.py").is_file()


def _source_folder(project: Distribution, shipped: list[Path]) -> Path:
    """Find the folder, such as `src`, that the paths in a local project's wheel start from."""
    assert project.folder
    modules = {path for path in project.files if path.endswith(".py")}
    votes = Counter(
        folder
        for file in shipped
        for folder in file.parents
        if folder.is_relative_to(project.folder) and file.relative_to(folder).as_posix() in modules
    )
    return max(votes, key=lambda folder: (votes[folder], -len(folder.parts)), default=project.folder)


def _of_local_project(
    project: Distribution, source: Path, shipped: list[Path], others: list[Path], began: int
) -> Files:
    """Take its packages as they are in its folder, with whatever its build adds, such as metadata and extensions.

    The wheel alone won't do. A build backend may leave out data files, which works until the project is deployed. It
    may also copy in the `others`, which are the files of that folder that mustn't ship.
    """
    tops = {path.partition("/")[0] for path in project.files}
    files = {path: file for path, file in _placed(shipped, source).items() if path.partition("/")[0] in tops}
    originals = defaultdict(list)
    ended = time.time_ns()
    for file in others:
        was_generated = began <= file.stat().st_mtime_ns <= ended  # As a module with the version from git is.
        if not was_generated:
            originals[file.name].append(file)

    def is_copy_of_other(file: Path) -> bool:
        return any(filecmp.cmp(file, original, shallow=False) for original in originals[file.name])

    for path, file in project.files.items():
        is_built = ".dist-info/" in path or path.endswith(".so")
        if is_built or not (path in files or is_copy_of_other(file)):
            files[path] = file
    return files


def _placed(files: Iterable[Path], folder: Path) -> Files:
    return {file.relative_to(folder).as_posix(): file for file in files if file.is_relative_to(folder)}


def _add(contents: Contents, own: Files) -> None:
    """Folders of one name merge, as a namespace package's must. Two different modules can't have one path."""
    for path, file in own.items():
        other = contents.own.get(path) or contents.required.get(path)
        if other is None or _only_marks_a_package(other):
            takes_the_place = True
        elif not path.endswith(".py"):
            takes_the_place = path in contents.required  # Such as a README that a wheel puts at the top.
        elif _only_marks_a_package(file) or filecmp.cmp(file, other, shallow=False):
            takes_the_place = False
        else:
            raise _clash(file, path)
        if takes_the_place:
            contents.own[path] = file
            contents.required.pop(path, None)


def _only_marks_a_package(file: Path) -> bool:
    if file.name != "__init__.py":
        return False
    try:
        module = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return False
    statements = module.body[1:] if ast.get_docstring(module) is not None else module.body
    return all("extend_path" in ast.unparse(each) or "pkgutil" in ast.unparse(each) for each in statements)


def _add_handlers(contents: Contents, library: Distribution) -> None:
    """They stay in `handlers/` if they can, since a deploy changes a Handler and the code at different moments."""
    taken = contents.files
    for path, file in library.files.items():
        if path.startswith("crux_cloud/_stack/handlers/"):
            name = file.stem
            rivals = (
                "handlers",
                "handlers.py",
                "handlers/__init__.py",
                f"handlers/{name}.py",
                f"handlers/{name}/__init__.py",
            )
            folder = "crux_handlers" if any(rival in taken for rival in rivals) else "handlers"
            contents.required[f"{folder}/{name}.py"] = file
            contents.handlers[name] = f"{folder}.{name}.handler"


def _refuse_shadows(contents: Contents) -> None:
    """A module hides a package of its name, or is hidden by it."""
    for these, others in ((contents.own, contents.required), (contents.required, contents.own)):
        packages = _packages(others)
        for path in these:
            if (name := path.removesuffix(".py")) in packages:
                own = path if these is contents.own else packages[name]
                raise _clash(contents.own[own], name)
    own_packages = _packages(contents.own)
    for path, file in contents.own.items():
        if path in own_packages:  # Such as a script in the root that is named as a package in `src`.
            raise _clash(file, path)


def _packages(paths: Collection[str]) -> dict[str, str]:
    """Return each folder that has modules, with one of them."""
    return {folder.as_posix(): path for path in paths if path.endswith(".py") for folder in Path(path).parents}


def _clash(file: Path, path: str) -> Exception:
    return refusal(
        f"{os.path.relpath(file)} clashes with another {path} in the package, from a requirement or from the project. "
        "Rename it, or list it in .cruxignore."
    )
