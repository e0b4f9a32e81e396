"""A script that imports functions' handlers as Lambda would. Its standard input has the arguments of `main`, as JSON.

It has only the package and the standard library to import from. It can't use the network, write in the package, or load
a shared library that Lambda couldn't. After a failure, its last line is JSON that says what failed.
"""

import errno
import importlib
import json
import os
import re
import sys
import traceback
from pathlib import Path
from typing import Any

_NETWORK_EVENTS = ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname")
_NOWHERE = "which is neither on Lambda nor among the files that ship in lib/"


class NoNetworkError(OSError):
    pass


class Lambda:
    """`libraries` is a pattern for the system's libraries that may be loaded by name. `unloadable` has the library that
    each such binary lacks, by the binary's path without its suffixes."""

    def __init__(self, package: str, libraries: str, unloadable: dict[str, str]) -> None:
        self._package = Path(package)
        self._libraries = libraries
        self._unloadable = unloadable

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _NETWORK_EVENTS:
            raise NoNetworkError("The build's import has no network")
        is_write = event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if is_write and self._in_package(arguments[0]):
            raise OSError(errno.EROFS, "On Lambda, only /tmp can be written to", arguments[0])
        if event == "import" and arguments[1] and (fault := self._why_unloadable(arguments[1])):
            raise ImportError(fault)
        if event == "ctypes.dlopen" and arguments[0] and (fault := self._why_not_opened(os.fsdecode(arguments[0]))):
            raise OSError(fault)

    def _in_package(self, path: Any) -> Path | None:
        found = None if isinstance(path, int) else Path(os.path.realpath(os.fsdecode(path)))
        return found.relative_to(self._package) if found and self._package in found.parents else None

    def _why_unloadable(self, binary: Any) -> str | None:
        path = self._in_package(binary)
        library = path and self._unloadable.get(path.with_name(path.name.partition(".")[0]).as_posix())
        return f"{path} needs {library}, {_NOWHERE}" if library else None

    def _why_not_opened(self, name: str) -> str | None:
        for place in (self._package / name, self._package / "lib" / name):
            if self._in_package(place) and place.exists():
                return self._why_unloadable(place)
        return None if re.fullmatch(self._libraries, Path(name).name) else f"It needs {name}, {_NOWHERE}"


def main(package: str, handlers: list[str], libraries: str, unloadable: dict[str, str]) -> int:
    sys.path.insert(0, package)
    sys.addaudithook(Lambda(package, libraries, unloadable).audit)
    for handler in handlers:
        module, _, attribute = handler.replace("/", ".").rpartition(".")
        try:
            getattr(importlib.import_module(module), attribute)
        except BaseException as error:
            traceback.print_exc()
            missing = error.name if isinstance(error, ModuleNotFoundError) else None
            failure = {"handler": handler, "missing": missing, "needs_network": _is_for_want_of_network(error, set())}
            print(json.dumps(failure), file=sys.stderr)
            return 1
    return 0


def _is_for_want_of_network(error: BaseException | None, seen: set[int]) -> bool:
    if error is None or id(error) in seen:
        return False
    seen.add(id(error))
    causes = [error.__cause__, error.__context__, *(error.exceptions if isinstance(error, BaseExceptionGroup) else ())]
    return isinstance(error, NoNetworkError) or any(_is_for_want_of_network(each, seen) for each in causes)


if __name__ == "__main__":
    status = main(**json.load(sys.stdin))
    sys.stderr.flush()
    os._exit(status)  # The app may have started threads that never end.
