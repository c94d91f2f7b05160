"""Files outside a skill's folder that it links to, such as `../shared/rules.md`."""

import logging
import os
import posixpath
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from miners.tree import Blob, Tree, is_safe, parents
from skillbench.skills.skill import Skill, skill_md_in
from skillbench.storage import MB
from skillbench.tasks.withheld import grading_files, private_files, tracked_files
from skillbench.text import some
from skillbench.workspace.trees import read_file

log = logging.getLogger(__name__)

MAX_LINKED, MAX_LINKED_BYTES = 200, MB  # files, and the size of each

_LINK = re.compile(r"\]\(<?([\w.%][\w./%-]{0,500})[>#\s)]")
_PATH_UP = re.compile(r"(?<![\w.])(?<!\./)((?:\.\./){1,20}[\w./-]{0,500}\w)")  # in prose or code


def with_linked_files(skill: Skill, top: Path, skills: Collection[Skill]) -> Skill:
    """`skill`, with the files beside it that it links to, at paths that start with `../`.

    `top` is the folder that the user named, and `skills` are all those in it.
    """
    assert skill.folder is not None
    folder, files = skill.folder, dict(skill.files)
    # Skills are installed side by side, under their names.
    installed = {folder, *(s.folder for s in skills if s.folder == folder.parent / s.name)}
    waiting, seen, absent = list(files), set[str](), list[str]()
    while waiting:
        source = waiting.pop()
        for target, is_link in _targets(source, files[source]):
            place = Path(os.path.normpath(folder / target))
            if target in seen or not {place, *place.parents}.isdisjoint(installed):
                continue
            seen.add(target)
            if len(files) - len(skill.files) < MAX_LINKED and (blob := _read(place, folder, top)):
                files[target] = blob
                waiting.append(target)
            elif is_link or os.path.isfile(place) or target.endswith(".md"):
                absent.append(target)
    if absent:
        log.warning(
            "The skill %s refers to %s, which the agent won't have. Copy what it needs into its "
            "folder. For what lies beside that folder, give --skill the folder above.",
            skill.name,
            some(sorted(absent)),
        )
    return replace(skill, files=files)


def _targets(path: str, blob: Blob) -> Iterator[tuple[str, bool]]:
    """The paths outside the skill that a Markdown file names, and whether each is a real link."""
    text = blob.text() if path.lower().endswith(".md") else ""
    for pattern in (_LINK, _PATH_UP):
        for name in pattern.findall(text):
            target = posixpath.normpath(posixpath.join(posixpath.dirname(path), unquote(name)))
            if target.startswith("../"):
                yield target, pattern is _LINK


def _read(place: Path, folder: Path, top: Path) -> Blob | None:
    """The file, if it is safe to give. A stranger's skill could link to any of the user's."""
    beside = folder.parent  # a file from further up would land outside the agent's skills
    if not (place.is_relative_to(beside) and os.path.isfile(place) and place == place.resolve()):
        return None
    name = place.relative_to(beside).as_posix()
    if not is_safe(name) or place.stat().st_size > MAX_LINKED_BYTES:
        return None
    if any(skill_md_in(beside / above) for above in parents(name)):  # a skill that isn't under test
        return None
    if not place.is_relative_to(top) and not (
        name.endswith(".md") and name in tracked_files(beside)
    ):
        return None
    file: Tree = {name: read_file(place)}
    return None if grading_files(file) or private_files(beside, file) else file[name]
