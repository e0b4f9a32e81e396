"""Every public name is in the reference, and has a docstring for it to show."""

import ast
import inspect
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from pkgutil import resolve_name
from typing import Literal, TypeVar, TypeVarTuple, get_args, get_origin, get_overloads, get_type_hints

import pytest

from crux_cloud import App, AsyncClient, Client, types
from crux_cloud.testing import LocalCloud

MODULES = ["crux_cloud", "crux_cloud.types", "crux_cloud.testing", "crux_cloud.pydantic_ai"]
REFERENCE = (Path(__file__).parents[1] / "docs/reference.md").read_text(encoding="utf-8")
ENTRIES = dict(re.findall(r"^::: (\S+)\n((?: .*\n)*)", REFERENCE, re.MULTILINE))
# The rows of the tables for `crux_cloud.types`: the names in the first cell, with the words in code in the last.
TABLED = {
    name: re.findall("`(.+?)`", last)
    for first, last in re.findall(r"^\| (`.+?) \|.*\| (.+) \|$", REFERENCE, re.MULTILINE)
    for name in re.findall(r"`(\w+)`", first)
}
# Only the engine uses these. With no docstring, they stay out of the reference.
INTERNAL = {"Batch.bundle", "Batch.kind", "Batch.may_be_full", "Debounce.bundle", "Debounce.kind", "Retry.backoff"}
# These only abbreviate mappings with text for keys, which users can spell without an import.
PLAIN_MAPPINGS = {"Headers", "Json", "Options"}


def exported(module):
    return [f"{module}.{name}" for name in resolve_name(module).__all__]


def listed():
    """Each name of the reference, with its options. A module stands for all that it exports."""
    return {
        name: options
        for entry, options in ENTRIES.items()
        for name in (exported(entry) if entry in MODULES else [entry])
    }


def own_classes(kind):
    return [base for base in kind.__mro__ if base.__module__.startswith("crux_cloud.")]


def definition(thing):
    """From the source, since a dataclass makes up a `__doc__` and an attribute has none."""
    return ast.parse(inspect.getsource(thing)).body[0]


def members(body):
    """The name of each method and attribute, with whether it has a docstring."""
    for node, following in pairwise([*body, None]):
        match node:
            case ast.FunctionDef(name="__init__"):
                yield from ((name[5:], has) for name, has in members(node.body) if name.startswith("self."))
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                yield node.name, bool(ast.get_docstring(node))
            case ast.Assign(targets=[target]) | ast.AnnAssign(target=target) if not isinstance(target, ast.Tuple):
                yield ast.unparse(target), isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)


def undocumented(thing):
    if not (inspect.isclass(thing) or inspect.isfunction(thing)):
        return
    if not ast.get_docstring(definition(thing)):
        yield thing.__name__
    if inspect.isclass(thing):
        found = [member for base in own_classes(thing) for member in members(definition(base).body)]
        foreign = [base for base in thing.__mro__ if base not in own_classes(thing)]
        overridden = {name for base in foreign for name in (*vars(base), *inspect.get_annotations(base))}
        for name in {name for name, _ in found} - {name for name, has in found if has}:
            if not name.startswith("_") and name not in overridden:
                yield f"{thing.__name__}.{name}"


@pytest.mark.parametrize("module", MODULES)
def test_every_exported_name_is_in_the_reference(module):
    tabled = {f"crux_cloud.types.{name}" for name in TABLED}
    assert sorted(set(exported(module)) - set(listed()) - tabled) == []


def test_the_reference_gives_the_values_of_each_literal():
    exports = {name: getattr(types, name) for name in types.__all__}
    literals = {name: list(get_args(kind)) for name, kind in exports.items() if get_origin(kind) is Literal}
    assert literals == {name: TABLED[name] for name in literals}


def annotations_in(thing, options):
    """Each annotation in the public signatures of a class or function, as a tree, with the name of its module."""
    if inspect.isfunction(thing):
        for fn in get_overloads(thing) or [thing]:
            yield from ((ast.parse(text), fn.__module__) for text in fn.__annotations__.values() if type(text) is str)
        return
    is_made_by_users = "merge_init_into_class: false" not in options
    for base in own_classes(thing):
        for node in definition(base).body:
            match node:
                case ast.AnnAssign(target=ast.Name(id=name)) if not name.startswith("_"):
                    yield node.annotation, base.__module__
                case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                    is_public = is_made_by_users if name == "__init__" else not name.startswith("_")
                    if is_public and f"{thing.__name__}.{name}" not in INTERNAL:
                        written = [each.annotation for each in ast.walk(node.args) if isinstance(each, ast.arg)]
                        yield from ((each, base.__module__) for each in [*written, node.returns] if each)


def names_defined_in_library():
    """The classes and aliases at the top level of the library's modules."""
    for path in Path(types.__file__).parent.rglob("*.py"):
        yield from re.findall(r"^(?:class (\w+)|(\w+) = )", path.read_text(encoding="utf-8"), re.MULTILINE)


def test_every_type_in_a_public_signature_can_be_imported():
    public = [resolve_name(name) for module in MODULES for name in exported(module)]
    own = {class_name or alias for class_name, alias in names_defined_in_library()}
    missing = set()
    for entry, options in listed().items():
        for annotation, module in annotations_in(resolve_name(entry), options):
            for name in {node.id for node in ast.walk(annotation) if isinstance(node, ast.Name)} & own:
                kind = getattr(sys.modules[module], name, None)
                is_foreign = inspect.isclass(kind) and not own_classes(kind)
                if not (kind in public or is_foreign or kind is None or isinstance(kind, TypeVar | TypeVarTuple)):
                    missing.add(name)
    assert sorted(missing - PLAIN_MAPPINGS) == []


def test_a_worker_imports_neither_the_clients_nor_the_names_for_annotations():
    program = (
        "import sys, crux_cloud.lambdas.worker; print({'crux_cloud._client', 'crux_cloud.types'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


def test_the_types_that_are_only_handed_out_are_in_the_reference():
    holders = [App("shop"), Client(url="http://127.0.0.1"), AsyncClient(url="http://127.0.0.1")]
    kinds = {type(value) for holder in holders for name, value in vars(holder).items() if not name.startswith("_")}
    kinds.add(get_type_hints(LocalCloud.http)["return"])
    shown = [resolve_name(name) for name in listed()]
    assert [kind for kind in kinds if own_classes(kind) and kind not in shown] == []


def test_inherited_members_are_in_the_reference():
    shown = [(resolve_name(name), options) for name, options in listed().items()]
    classes = {kind: options for kind, options in shown if inspect.isclass(kind)}
    whole = {base for kind, options in classes.items() if "inherited_members" in options for base in own_classes(kind)}
    hidden = {base for kind in classes for base in own_classes(kind)} - whole - set(classes)
    for kind in classes:
        inherited = {name for base in hidden & set(own_classes(kind)) for name, _ in members(definition(base).body)}
        declared_again = {name for name, _ in members(definition(kind).body)} if inherited else set()
        assert [name for name in inherited - declared_again if not name.startswith("_")] == []


def test_everything_in_the_reference_has_a_docstring():
    missing = {member for name in listed() for member in undocumented(resolve_name(name))}
    assert sorted(missing - INTERNAL) == []
