"""Which parts of the template are the user's to change. A path is the keys that lead to a part."""

from fnmatch import fnmatchcase

Path = tuple[str, ...]

VERSION: Path = ("Outputs", "StackVersion")
NAMED_SECTIONS = ("Conditions", "Outputs", "Parameters", "Resources")

_SETTINGS = (
    "Description",
    "Parameters.*.Default",
    "Mappings.CruxSettings.*.*",
    *(f"Globals.Function.{name}" for name in ("Architectures", "MemorySize", "Runtime")),
    "Resources.AppAccess.Properties.*",
)
# Inside the library's resources, users may add these, or members of them.
_OPEN_COLLECTIONS = ("Environment", "Events", "ManagedPolicyArns", "Policies", "Statement", "Variables")

_CRUX_SETTINGS = ("Mappings", "CruxSettings")
MOVED_SETTINGS: dict[Path, Path] = {
    ("Globals", "Function", "Timeout"): (*_CRUX_SETTINGS, "Timeout", "Seconds"),
    **{
        ("Resources", function, "Properties", "Events", event, "Properties", "ScalingConfig"): (
            (*_CRUX_SETTINGS, "MaximumConcurrency", setting)
        )
        for function, event, setting in (
            ("WorkerFunction", "Runs", "Workers"),
            ("SubscribersFunction", "Deliveries", "Subscribers"),
            ("IngestFunction", "Messages", "Ingest"),
        )
    },
}
"""Where version 1 of the template had these settings, and where they are now."""


def is_setting(path: Path) -> bool:
    return any(fnmatchcase(".".join(path), pattern) for pattern in _SETTINGS)


def may_be_added(path: Path) -> bool:
    return len(path) <= 2 or path[0] != "Resources" or any(key in _OPEN_COLLECTIONS for key in path[-2:])
