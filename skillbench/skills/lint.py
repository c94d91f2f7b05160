"""Check a skill against the Agent Skills specification."""

import posixpath
from collections.abc import Iterator
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

from skillbench.skills import frontmatter
from skillbench.skills.skill import MAX_SKILL_MD, SKILL_MD, Skill, name_faults, skill_md_in
from skillbench.storage import read_text

KEYS = ("name", "description", "license", "compatibility", "metadata", "allowed-tools")
MAX_COMPATIBILITY = 500  # characters
MAX_LINES = 500


def lint(skill: Skill) -> Iterator[str]:
    """Each way in which a skill on disk departs from it. It says nothing of instructions."""
    if skill.folder is None or (file := skill_md_in(skill.folder)) is None:
        return
    text = read_text(file, MAX_SKILL_MD)
    if file.name != SKILL_MD:
        yield f"the file is named {file.name}, and not {SKILL_MD}"
    yield from name_faults(skill.name, skill.description, skill.folder.name)
    if (fields := frontmatter.as_written(text)) is None:
        yield "it does not start with front matter that is valid YAML"
    else:
        yield from _field_faults(fields, skill.description)
    if (lines := len(text.splitlines())) > MAX_LINES:
        yield f"it has {lines:,} lines. Keep to {MAX_LINES}, and move the rest to other files"
    for target in _links(skill.body):
        if not (skill.folder / target).exists():
            yield f"it links to {target}, which does not exist"


def _field_faults(fields: dict[str, object], description: str) -> Iterator[str]:
    if not fields.get("name"):
        yield "it has no `name`"
    if str(fields.get("description")).split() != description.split():
        yield "YAML does not read its `description` as it is written. Put it in quotes"
    if unknown := [f"`{key}`" for key in fields if key not in KEYS]:
        yield f"the specification has no {' or '.join(unknown)}, so only some harnesses read it"
    for key in ("license", "compatibility", "allowed-tools"):
        if not isinstance(fields.get(key, ""), str):
            yield f"`{key}` is not a string"
    if not 0 < len(str(fields.get("compatibility", "any"))) <= MAX_COMPATIBILITY:
        yield f"`compatibility` is empty, or over {MAX_COMPATIBILITY} characters"
    metadata = fields.get("metadata", {})
    if not isinstance(metadata, dict) or not all(isinstance(x, str) for x in metadata.values()):
        yield "`metadata` does not map each key to a string"


def _links(body: str) -> list[str]:
    """The relative paths that it links to, outside code."""
    spans = (span for block in MarkdownIt().parse(body) for span in block.children or [])
    urls = (urlsplit(str(span.attrs.get("href") or span.attrs.get("src", ""))) for span in spans)
    paths = (unquote(url.path) for url in urls if not (url.scheme or url.netloc))
    return sorted({posixpath.normpath(path) for path in paths if path and path[0] != "/"})
