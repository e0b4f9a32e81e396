"""Where a new project gets this library. It isn't on PyPI, so its bare name would find a stranger's package."""

import json
import re
from importlib.metadata import distributions
from pathlib import Path
from urllib.parse import SplitResult, urlsplit
from urllib.request import url2pathname

from crux_cloud._errors import ConfigError

_REMEDY = "Give --requirement the path or URL of its wheel, its checkout or its repository (git+https://...)."


def installed_source() -> str:
    """Return the URL that the installer recorded (PEP 610)."""
    # A checkout's own egg-info can come first on the path, and records nothing.
    records = (distribution.read_text("direct_url.json") for distribution in distributions(name="crux-cloud"))
    try:
        record = json.loads(next((text for text in records if text), "{}"))
        url: str = record["url"]
        if vcs := record.get("vcs_info"):
            url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    except (ValueError, KeyError, TypeError):
        raise _refusal("There is no record of where crux-cloud was installed from.") from None
    if subdirectory := record.get("subdirectory"):
        url += f"#subdirectory={subdirectory}"
    return _checked(url)


def given_source(text: str) -> str:
    """Return the URL for a path or a URL, which may be given alone or as `crux-cloud @ URL`."""
    text = re.sub(r"^crux[-_]cloud(\[[\w, ]*\])?\s*@\s*", "", text.strip())
    if "://" in text:
        return _checked(text)
    path = Path(text).expanduser()
    if not (text and (path.is_file() or (path / "pyproject.toml").is_file())):
        raise _refusal("That requirement is not a URL, a file or a checkout.")
    return path.resolve().as_uri()


def _checked(url: str) -> str:
    """Check the URL, and return it without its secrets. No message quotes a remote one, since it can hold a token."""
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = None
    if parts is None or not parts.scheme or " " in url or not url.isprintable():
        raise _refusal("The URL for crux-cloud is malformed.")
    if parts.scheme == "file":
        path = Path(url2pathname(parts.path))
        if not path.exists():
            raise _refusal(f"crux-cloud should come from {path}, which doesn't exist.")
    return _without_secrets(parts)


def _without_secrets(parts: SplitResult) -> str:
    login, _, host = parts.netloc.rpartition("@")
    if parts.scheme.endswith("+file"):
        host = host or "localhost"  # The pip that comes with Python 3.11 refuses such a URL without a host.
    if parts.scheme.endswith("ssh"):
        login = login.partition(":")[0]  # The user, as in git@, is part of the address.
    elif not re.fullmatch(r"\$\{\w+\}(:\$\{\w+\})?", login):  # Installers fill these in from the environment.
        login = ""
    # The query is left out too: that is where a signed URL has its secret.
    fragment = f"#{parts.fragment}" if parts.fragment else ""
    return f"{parts.scheme}://{login}{'@' if login else ''}{host}{parts.path}{fragment}"


def _refusal(reason: str) -> ConfigError:
    return ConfigError(f"{reason} {_REMEDY}", code="unknown_source")
