"""A MkDocs hook that makes links written for the repository work in the site.

Each file outside docs/ that a page links to becomes a page under repository/. A link to a file that doesn't exist is
left as it is, for MkDocs to report.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page
from pymdownx.slugs import slugify

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
OUTSIDE = "repository/"
# Code is matched too, so that nothing in it is taken for a link.
CODE_OR_LINK = re.compile(r"(`+).*?\1|\]\((?P<path>[^)#:\s]+)", re.DOTALL)


def on_config(config: MkDocsConfig) -> None:
    config.mdx_configs["toc"]["slugify"] = slugify(case="lower")  # The anchors that GitHub makes.


def on_files(files: Files, config: MkDocsConfig) -> None:
    unread, seen = [*DOCS.rglob("*.md"), ROOT / "CHANGELOG.md"], set()
    while unread:
        source = unread.pop()
        if source in seen or (source.is_relative_to(DOCS) and source.suffix != ".md"):
            continue
        seen.add(source)
        text = _markdown(source)
        if not source.is_relative_to(DOCS):
            files.append(File.generated(config, _uri(source), content=text, inclusion=InclusionLevel.NOT_IN_NAV))
        unread += filter(None, (_target(source, link) for link in CODE_OR_LINK.finditer(text)))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    uri = page.file.src_uri
    source = ROOT / uri.removeprefix(OUTSIDE) if uri.startswith(OUTSIDE) else DOCS / uri

    def relink(link: re.Match[str]) -> str:
        target = _target(source, link)
        return "](" + Path(os.path.relpath(_uri(target), Path(uri).parent)).as_posix() if target else link[0]

    return CODE_OR_LINK.sub(relink, markdown)


def _target(source: Path, link: re.Match[str]) -> Path | None:
    if not link["path"]:
        return None
    target = (source.parent / link["path"]).resolve()
    return target if target.is_file() and target.is_relative_to(ROOT) else None


def _uri(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return OUTSIDE + path.relative_to(ROOT).as_posix().removesuffix(".md") + ".md"


def _markdown(path: Path) -> str:
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".md":
        return text
    return f"# `{path.relative_to(ROOT).as_posix()}`\n\n``````{path.suffix[1:]}\n{text.rstrip()}\n``````\n"
