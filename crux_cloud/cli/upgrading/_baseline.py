"""The files that the library gives a project, and the project's record of what it was last given."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from crux_cloud._codec import parse_json
from crux_cloud._errors import ConfigError
from crux_cloud._release import stack_root

TEMPLATE = "template.yaml"
BASELINE = ".crux-baseline.json"


def library_files() -> dict[str, str]:
    root = stack_root()
    paths = [root / "infra/build_function.py", *sorted(root.glob("handlers/*.py")), root / TEMPLATE]
    files = {path.relative_to(root).as_posix(): path.read_text(encoding="utf-8") for path in paths}
    files[TEMPLATE] = files[TEMPLATE].replace("Default: examples.shop:app", "Default: app:app")
    return files


@dataclass(frozen=True)
class Baseline:
    files: dict[str, str]
    kept: dict[str, str] = field(default_factory=dict)
    """For each edit that the user chose to keep, a digest of the difference that they were shown."""

    @classmethod
    def read(cls, path: Path) -> Self:
        stored = parse_json(path.read_bytes(), str(path))
        try:
            files = {name: "\n".join(lines) for name, lines in stored["files"].items()}
            return cls(files | {TEMPLATE: files[TEMPLATE]}, dict(stored.get("kept", {})))
        except (AttributeError, LookupError, TypeError, ValueError):
            raise ConfigError(f"{path} is damaged. Restore it from version control.") from None

    @classmethod
    def of_first_release(cls) -> Self:
        """Projects of that release have no record."""
        return cls.read(Path(__file__).with_name("release_0_1.json"))

    def text(self) -> str:
        about = "What crux-cloud last gave this project, by which `crux upgrade` tells your changes. Commit it."
        files = {name: text.split("\n") for name, text in self.files.items()}  # In lines, so that diffs are readable.
        return json.dumps({"about": about, "kept": self.kept, "files": files}, indent=1, ensure_ascii=False) + "\n"
