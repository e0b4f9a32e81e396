"""What `cloud.mock` puts in the place of steps' functions, and the checks that no mock is missed."""

import inspect
import linecache
import re
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from crux_cloud._app import App, runtime_of
from crux_cloud._errors import ConfigError, quote
from crux_cloud._user_code import call_step, check_function, is_async
from crux_cloud._util import RESERVED, Setting, check_label
from crux_cloud._workflows import DECLARED, OWN_DIGESTS, unbind, unnumbered

Function = Callable[..., Any]

_NAME_OF_A_STEP = re.compile(r"""\.run\(\s*(?:name\s*=\s*)?(["'])(.+?)\1""")


@dataclass(eq=False)
class _Mock:
    target: str | Function
    replacement: Function
    was_used: bool = False


_within: ContextVar[tuple[_Mock, ...]] = ContextVar("crux.mocks", default=())
"""The mocks whose replacements are running. Each of those may call the real function."""


class Mocks:
    def __init__(self) -> None:
        self._mocks: list[_Mock] = []
        self._called_for_real: set[str] = set()

    def add(self, target: object, replacement: Function) -> None:
        check_function(replacement, "A mock's replacement")
        if isinstance(target, str):
            self._mocks.append(_Mock(check_label(target, "Step name"), replacement))
            return
        if not callable(target) or isinstance(target, partial):
            raise ConfigError(f"cloud.mock takes a step's function or its name, not a {type(target).__name__}.")
        declared = inspect.unwrap(target, stop=lambda each: not hasattr(each, DECLARED))
        self._mocks.append(_Mock(declared, replacement))

    def __call__(self, name: str, call: Function, is_plain_call: bool) -> Function:
        """Return what is to be called in the place of `call`. Of two mocks that apply, the later counts."""
        fn, args, keywords = (call, (), {}) if is_plain_call else unbind(call)
        if not self._mocks or hasattr(fn, OWN_DIGESTS):  # An agent's steps have the library's own functions.
            return call
        unbound = fn.__func__ if isinstance(fn, MethodType) else fn
        mocks = [mock for mock in reversed(self._mocks) if mock.target in (name, unnumbered(name), fn, unbound)]
        for mock in mocks:
            mock.was_used = True
        if not mocks:
            self._called_for_real.add(name)
            return self._refusal(name, fn) or call
        if mocks[0] in _within.get():
            return call
        stand_in = partial(_call_replacement, mocks[0])
        if isinstance(fn, MethodType) and mocks[0].target is unbound:  # Like the class's own function, it takes `self`.
            stand_in = partial(stand_in, fn.__self__)
        if is_plain_call:  # Its caller knows whether the real function is to be awaited.
            return partial(_awaitable, stand_in) if is_async(fn) else partial(_completed, stand_in)
        return partial(stand_in, *args, **keywords)

    def _refusal(self, name: str, fn: Function) -> Function | None:
        """Stop a step, such as a lambda, that would call a mocked function where no mock can come between."""
        if not isinstance(fn, FunctionType) or _within.get():
            return None
        known = _known_to(fn)
        missed = next((mock.target for mock in self._mocks if any(_is(mock.target, each) for each in known)), None)
        if not callable(missed):
            return None

        def refuse(*_args: Any, **_keywords: Any) -> None:
            raise ConfigError(
                f"Step {name!r} uses {getattr(missed, '__name__', 'a mocked function')} from within another function, "
                "where cloud.mock can't replace it. Mock the step by name, or declare that function with @app.step.",
                code="unused_mock",
            )

        return refuse

    def check_names(self, apps: Iterable[App]) -> None:
        """Refuse a name that no step has had and that the apps' code doesn't have, if a real function was called."""
        unused = [mock.target for mock in self._mocks if isinstance(mock.target, str) and not mock.was_used]
        if not (unused and self._called_for_real):
            return
        names = {name for app in apps for name in _names_of_steps(app)}
        known = names | {f"undo {name}" for name in names}
        for name in unused:
            if unnumbered(name) not in known:
                nearest = get_close_matches(name, sorted(known | self._called_for_real), 1)
                hint = f"Did you mean {quote(nearest[0])}?" if nearest else "Check the name, or mock the function."
                raise ConfigError(
                    f"No step was named {quote(name)}, so its mock was never used, and real functions ran. {hint}",
                    code="unused_mock",
                )


def _call_replacement(mock: _Mock, /, *args: Any, **keywords: Any) -> Any:
    within = (*_within.get(), mock)

    async def finish(result: Any) -> Any:
        with Setting(_within, within):
            return await result

    with Setting(_within, within):
        result = mock.replacement(*args, **keywords)
    return finish(result) if inspect.isawaitable(result) else result


async def _awaitable(fn: Function, /, *args: Any, **keywords: Any) -> Any:
    result = fn(*args, **keywords)
    while inspect.isawaitable(result):
        result = await result
    return result


def _completed(fn: Function, /, *args: Any, **keywords: Any) -> Any:
    return call_step(partial(fn, *args, **keywords))


def _is(target: object, known: object) -> bool:
    """Compare by identity, since `==` may do anything. Only a bound method is made anew each time it is named."""
    return target is known or (isinstance(target, MethodType) and isinstance(known, MethodType) and target == known)


def _known_to(fn: FunctionType) -> list[object]:
    """List the globals that a function names, what it closes over, and the attributes and methods that it names."""
    if hasattr(fn, DECLARED):  # It asks for its own mock when it is called.
        return []
    names = fn.__code__.co_names
    known = [fn.__globals__[name] for name in names if name in fn.__globals__]
    for cell in fn.__closure__ or ():
        try:
            known.append(cell.cell_contents)
        except ValueError:  # The variable has no value yet.
            continue
    attributes = [(each, inspect.getattr_static(each, name, None)) for each in known for name in names]
    methods = [MethodType(found, each) for each, found in attributes if isinstance(found, FunctionType)]
    return [*known, *(found for _, found in attributes), *methods]


def _names_of_steps(app: App) -> set[str]:
    """Return the names of `@app.step`, and those that are spelt out for `step.run` in the files of the workflows."""
    workflows = runtime_of(app).workflows
    bodies = (unbind(each.body)[0] for name, each in workflows.definitions.items() if not name.startswith(RESERVED))
    codes = (getattr(inspect.unwrap(body), "__code__", None) for body in bodies)
    sources = ("".join(linecache.getlines(path)) for path in {code.co_filename for code in codes if code})
    return workflows.declared_steps | {name for source in sources for _, name in _NAME_OF_A_STEP.findall(source)}
