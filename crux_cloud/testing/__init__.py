"""Run an app on a local copy of its stack. Needs the extra `crux-cloud[local]`."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from crux_cloud._errors import ConfigError

from ._billing import Cost
from ._faults import Faults
from ._replay import replay

if TYPE_CHECKING:
    from ._account import Interceptor, Request
    from ._cloud import LocalCloud
    from ._gateway import Response
    from ._live import LiveCloud

__all__ = ["Cost", "Faults", "Interceptor", "LiveCloud", "LocalCloud", "Request", "Response", "replay"]

# pytest imports this package for its plugin, also where the extra is missing or no test wants it.
_ON_FIRST_USE = {
    "Interceptor": "._account",
    "LiveCloud": "._live",
    "LocalCloud": "._cloud",
    "Request": "._account",
    "Response": "._gateway",
}


def __getattr__(name: str) -> object:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if missing := [module for module in ("moto", "time_machine", "yaml") if find_spec(module) is None]:
        raise ConfigError(
            f"{name} needs {', '.join(missing)}: install crux-cloud with its extra, crux-cloud[local]",
            code="missing_extra",
        )
    return getattr(import_module(_ON_FIRST_USE[name], __name__), name)
