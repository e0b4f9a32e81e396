"""A script that imports functions' handlers as Lambda would: python import_probe.py PACKAGE LIBRARIES HANDLER...

It has only the package and the standard library to import from. It can't use the network, write in the package, or
load a shared library by name unless the pattern LIBRARIES allows that. Its exit status says how it ended. After a
failure, its last line is the handler that failed.
"""

import errno
import importlib
import os
import re
import sys
import traceback
from typing import Any

FAILED, NEEDS_THE_NETWORK, LACKS_A_MODULE = 70, 71, 72


def main(package: str, libraries: str, *handlers: str) -> int:
    network_calls: list[str] = []

    def is_in_package(path: Any) -> bool:
        return not isinstance(path, int) and os.path.realpath(os.fsdecode(path)).startswith(package + os.sep)

    def may_load(name: str) -> bool:
        places = (os.path.join(package, folder, name) for folder in ("", "lib"))  # noqa: PTH118
        is_shipped = any(is_in_package(place) and os.path.exists(place) for place in places)  # noqa: PTH110
        return is_shipped or re.fullmatch(libraries, os.path.basename(name)) is not None  # noqa: PTH119

    def as_on_lambda(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
            network_calls.append(event)
            raise OSError(errno.ENETUNREACH, "The build's import has no network")
        is_write = event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if is_write and is_in_package(arguments[0]):
            raise OSError(errno.EROFS, "On Lambda, only /tmp can be written to", arguments[0])
        if event == "ctypes.dlopen" and arguments[0] and not may_load(os.fsdecode(arguments[0])):
            raise OSError(f"{arguments[0]} is neither on Lambda nor in the project's lib/")

    sys.path.insert(0, package)
    sys.addaudithook(as_on_lambda)
    try:
        for handler in handlers:
            module, _, attribute = handler.replace("/", ".").rpartition(".")
            getattr(importlib.import_module(module), attribute)
    except BaseException as error:
        traceback.print_exc()
        print(handler, file=sys.stderr)
        if isinstance(error, ModuleNotFoundError):
            return LACKS_A_MODULE
        return NEEDS_THE_NETWORK if network_calls and not isinstance(error, ImportError) else FAILED
    return 0


if __name__ == "__main__":
    status = main(*sys.argv[1:])
    sys.stderr.flush()
    os._exit(status)  # The app may have started threads that never end.
