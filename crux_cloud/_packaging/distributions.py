"""What an installer has put in an environment."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.utils import canonicalize_name

from .target import Version

# An installer's notes have this machine's paths and times in them, and a URL may have a password.
_INSTALLERS_NOTES = re.compile(r".*\.dist-info/(INSTALLER|REQUESTED|direct_url\.json|uv_\w+\.json)")
_OLD_NAMES_OF_TAGS = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}


@dataclass(frozen=True)
class Distribution:
    name: str
    version: str
    files: dict[str, Path]
    """By their paths in the package. Scripts aren't among them."""
    folder: Path | None
    """The folder that it was built from, if it is a local project."""
    platforms: list[str]
    """Those of its wheel's tags."""

    @property
    def glibc_needed(self) -> Version | None:
        """The oldest that its wheel promises to work with, if it promises any."""
        promises = [_OLD_NAMES_OF_TAGS.get(each.partition("_")[0]) for each in self.platforms]
        promises += [(2, int(found[1])) for each in self.platforms if (found := re.match(r"manylinux_2_(\d+)", each))]
        return min(filter(None, promises), default=None)

    @property
    def is_portable(self) -> bool:
        """Whether its wheel was made to be published. Any other was compiled for one machine."""
        return self.folder is None and (self.glibc_needed is not None or "any" in self.platforms)


def installed_in(environment: Path) -> list[Distribution]:
    site = next(environment.glob("**/site-packages"))
    return [_read(metadata.PathDistribution(info), site) for info in sorted(site.glob("*.dist-info"))]


def _read(installed: metadata.Distribution, site: Path) -> Distribution:
    paths = [path.as_posix() for path in installed.files or () if ".." not in path.parts]
    files = {path: site / path for path in sorted(paths) if not _INSTALLERS_NOTES.fullmatch(path)}
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    folder = Path(url2pathname(urlsplit(origin["url"]).path)).resolve() if "dir_info" in origin else None
    tags = re.findall(r"^Tag: .*-(\S+)", installed.read_text("WHEEL") or "", re.MULTILINE)
    platforms = [each for tag in tags for each in tag.split(".")]
    return Distribution(canonicalize_name(installed.name), installed.version, files, folder, platforms)
