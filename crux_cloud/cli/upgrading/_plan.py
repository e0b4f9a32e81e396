"""What an upgrade would do to one project, worked out in full before anything is written."""

import difflib
import json
import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from crux_cloud._codec import digest
from crux_cloud._errors import ConfigError

from ._baseline import BASELINE, TEMPLATE, Baseline, library_files
from ._merging import merged, value_of, with_settings_moved, without_edits
from ._outline import Part, outline
from ._ownership import NAMED_SECTIONS, VERSION


@dataclass(frozen=True)
class Edit:
    """A part that the library owns and the user has changed, as it would be with each choice."""

    name: str
    librarys: str
    mine: str

    def difference(self) -> list[str]:
        versions = (self.librarys.splitlines(), self.mine.splitlines())
        return list(difflib.unified_diff(*versions, f"{self.name} (library)", f"{self.name} (mine)", lineterm=""))

    @property
    def digest(self) -> str:
        return digest([line for line in self.difference() if line.startswith(("+", "-"))])[:16]


class Plan:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._new = library_files()
        if (template := self._read(TEMPLATE)) is None:
            raise ConfigError(f"There is no {TEMPLATE} here. Run this in the project's folder.", code="not_found")
        mine, new = outline(template), outline(self._new[TEMPLATE])
        self.from_version, self.to_version = _version(mine), _version(new)
        if self.from_version > self.to_version:
            raise ConfigError(
                f"{TEMPLATE} is version {self.from_version}, and the installed crux-cloud has only {self.to_version}. "
                "Install the crux-cloud that requirements.txt names."
            )
        self._recorded = Baseline.read(folder / BASELINE) if (folder / BASELINE).exists() else None
        self._known = [*filter(None, [self._recorded]), Baseline.of_first_release(), Baseline(self._new)]
        self._base = self._base_template()
        self._mine, self._new_template = with_settings_moved(self._base, mine, new)
        self._refuse_clashes()
        names = dict.fromkeys(name for baseline in self._known for name in baseline.files if _is_library_file(name))
        self._files = {name: self._read(name) for name in names}
        self.edits = [*self._edited_parts(), *self._edited_files()]

    def was_kept(self, edit: Edit) -> bool:
        """Whether the user has chosen to keep this very difference before."""
        return self._recorded is not None and self._recorded.kept.get(edit.name) == edit.digest

    def is_due(self) -> bool:
        is_behind = self._recorded is not None and self._recorded.files != self._new
        return is_behind or bool(self.changes([edit.name for edit in self.edits]))

    def changes(self, keep: Collection[str]) -> dict[str, str | None]:
        """The new text of each file that changes, or None for one that goes. The edits named in `keep` stay."""
        files = {name: self._new.get(name) for name in self._files if name not in keep}
        files[TEMPLATE] = self._template(keep).text()
        return {name: text for name, text in files.items() if text != self._read(name)}

    def apply(self, keep: Collection[str]) -> dict[str, str | None]:
        """The template and the record go last, so an upgrade that is cut short can be run again."""
        self._refuse_missing_parts(self._template(keep))
        changes = self.changes(keep)
        record = Baseline(self._new, {edit.name: edit.digest for edit in self.edits if edit.name in keep})
        writes = changes | ({} if record == self._recorded else {BASELINE: record.text()})
        drafts = {name: self._folder / f"{name}.upgrading" for name, text in writes.items() if text is not None}
        try:
            for name, draft in drafts.items():
                _write_like(self._folder / name, draft, writes[name] or "")
            for name in writes:
                if name in drafts:
                    drafts[name].replace(os.path.realpath(self._folder / name))
                else:
                    (self._folder / name).unlink()
        except OSError as error:
            raise ConfigError(
                f"Couldn't write {error.filename}: {error.strerror}. Mend that, and run this again."
            ) from None
        finally:
            for draft in filter(Path.is_file, drafts.values()):
                draft.unlink()
        return changes

    def _base_template(self) -> Part:
        for baseline in self._known:
            if _version(template := outline(baseline.files[TEMPLATE])) == self.from_version:
                return template
        raise ConfigError(f"{BASELINE} is missing, or isn't of this template. Restore it from version control.")

    def _refuse_clashes(self) -> None:
        for path in ((section, name) for section in NAMED_SECTIONS for name in _names(self._new_template, section)):
            mine, new = self._mine.at(*path), self._new_template.at(*path)
            if mine and self._base.at(*path) is None and mine.value != value_of(new):
                raise ConfigError(
                    f"The new template has a {'.'.join(path)}, and so has yours. Rename or remove yours first. "
                    "CloudFormation replaces a resource that is renamed."
                )

    def _template(self, keep: Collection[str]) -> Part:
        mine = self._mine
        for section in dict.fromkeys([*mine.children, *self._base.children]):
            mine = self._with_section_decided(mine, section, keep)
        result = merged(self._base, mine, self._new_template)
        assert result is not None
        # The lines were put together by hand, so YAML has the last word on whether they mean what they should.
        with suppress(ConfigError):
            if outline(result.text()).value == result.value:
                return result
        raise ConfigError(f"The layout of {TEMPLATE} can't be kept. Write out its anchors, and run this again.")

    def _refuse_missing_parts(self, template: Part) -> None:
        """The library's new parts may use one that the user has removed."""
        uses = json.dumps(
            [template.value.get(section) for section in ("Conditions", "Globals", "Outputs", "Resources")]
        )
        for section in ("Conditions", "Mappings", "Parameters", "Resources"):
            for name in _names(self._new_template, section):
                if template.at(section, name) is None and re.search(rf'("|\${{){name}(\.|}}|"(?!:))', uses):
                    raise ConfigError(f"The new template needs {section}.{name}, which you have removed. Restore it.")

    def _with_section_decided(self, template: Part, section: str, keep: Collection[str]) -> Part:
        base, mine, new = (each.at(section) for each in (self._base, template, self._new_template))
        decided = mine if section in keep else without_edits(base, mine, new, (section,))
        if decided and mine and decided.children and mine.children:
            kept = [name for name in {*decided.children, *mine.children} if f"{section}.{name}" in keep]
            choices = decided.children | {name: mine.at(name) for name in sorted(kept)}
            decided = decided.with_children({name: part for name, part in choices.items() if part})
        sections = template.children | {section: decided}
        return template.with_children({name: part for name, part in sections.items() if part})

    def _edited_parts(self) -> Iterator[Edit]:
        librarys, mine = self._template(()), merged(self._base, self._mine, self._new_template)
        assert mine is not None
        for section in dict.fromkeys([*librarys.children, *mine.children]):
            names = dict.fromkeys([*_names(librarys, section), *_names(mine, section)])
            is_whole = not (_names(librarys, section) and _names(mine, section))
            for path in [(section,)] if is_whole else [(section, name) for name in names]:
                versions = librarys.at(*path), mine.at(*path)
                if value_of(versions[0]) != value_of(versions[1]) and path != VERSION:
                    yield Edit(".".join(path), *(part.text() if part else "" for part in versions))

    def _edited_files(self) -> Iterator[Edit]:
        for name, text in self._files.items():
            if text is not None and all(text != baseline.files.get(name) for baseline in self._known):
                yield Edit(name, self._new.get(name, ""), text)

    def _read(self, name: str) -> str | None:
        try:
            return (self._folder / name).read_text(encoding="utf-8-sig")
        except FileNotFoundError:
            return None
        except (OSError, UnicodeError) as error:
            raise ConfigError(f"{name} can't be read as UTF-8: {error}") from None


def _names(template: Part, section: str) -> list[str]:
    return list(part.children) if (part := template.at(section)) else []


def _version(template: Part) -> int:
    try:
        return int(template.value[VERSION[0]][VERSION[1]]["Value"])
    except (LookupError, TypeError, ValueError):
        raise ConfigError(f"{TEMPLATE} has no output StackVersion. Was this project made by `crux init`?") from None


def _is_library_file(name: str) -> bool:
    """The record is only a file in the project, and must not be able to name anything else for removal."""
    return Path(name).parent.as_posix() in ("handlers", "infra") and name.endswith(".py")


def _write_like(original: Path, draft: Path, text: str) -> None:
    """With the line ends and the permissions of the file that it will replace."""
    uses_crlf = original.exists() and b"\r\n" in original.read_bytes()
    draft.parent.mkdir(exist_ok=True)
    draft.write_text(text, encoding="utf-8", newline="\r\n" if uses_crlf else "\n")
    if original.exists():
        shutil.copymode(original, draft)
