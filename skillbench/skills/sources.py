"""Find what `--skill` names: a skill, a folder of skills, or a file of instructions.

Each may be on disk or, written as `path@revision`, in git's history.
"""

import os
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from miners.tree import SYMLINK, Blob, Tree
from skillbench.errors import SkillbenchError, explained
from skillbench.skills.links import with_linked_files
from skillbench.skills.skill import SKILL_MD, Skill, load_instructions, load_skill, skill_md_in
from skillbench.tasks.suite import open_history
from skillbench.workspace.temporary import temporary_folder
from skillbench.workspace.trees import IGNORED, start_repository, write_tree

MAX_DEPTH, MAX_FOLDERS = 6, 2_000  # how far a folder is searched for skills
INSTRUCTION_SUFFIXES = (".md", ".mdc", ".txt", ".markdown", "")


@dataclass(frozen=True)
class SkillSource:
    name: str  # of the skill or the set, and the revision if there is one
    place: Path
    skills: tuple[Skill, ...]


def find_skills(source: str) -> SkillSource:
    path = Path(source)
    if os.path.lexists(path):
        return _on_disk(path, str)
    # Both a path and a revision may hold an @, so prefer the split whose path exists.
    splits = [(source[:at], source[at + 1 :]) for at, char in enumerate(source) if char == "@"]
    splits = [(name, revision) for name, revision in splits if name and revision]
    if not splits:
        raise SkillbenchError(f"The skill {path} does not exist. Name a folder with a SKILL.md.")
    name, revision = next((split for split in splits if Path(split[0]).exists()), splits[-1])
    found = _at_revision(Path(os.path.abspath(name)), revision)
    return replace(found, name=f"{found.name}@{revision}")


def _on_disk(path: Path, show: Callable[[Path], str]) -> SkillSource:
    """`show` gives the name by which messages call a path."""
    if not path.exists():
        raise SkillbenchError(f"{show(path)} is a link to nothing. Mend it.")
    if path.is_dir():
        files = list(_skill_files(path, show))
    elif path.name.lower() == SKILL_MD.lower():
        path, files = path.parent, [path]
    elif path.suffix.lower() in INSTRUCTION_SUFFIXES:
        return SkillSource(path.name, path.resolve(), (load_instructions(path, show(path)),))
    else:
        raise SkillbenchError(f"{show(path)} is neither a skill nor instructions in Markdown.")
    if not files:
        raise SkillbenchError(f"{show(path)} holds no SKILL.md, down to {MAX_DEPTH} levels.")
    skills: dict[str, Skill] = {}
    for file in files:
        skill = load_skill(file, show(file))
        if skills.setdefault(skill.name, skill).sha256 != skill.sha256:
            raise SkillbenchError(
                f"{show(file)}: another skill in {show(path)} has the `name` {skill.name}. "
                "Rename one, or give each as a --skill of its own."
            )
    name = next(iter(skills)) if files[0].parent == path else path.resolve().name
    top = path.resolve()
    linked = (with_linked_files(skills[key], top, skills.values()) for key in sorted(skills))
    return SkillSource(name, top, tuple(linked))


def _skill_files(top: Path, show: Callable[[Path], str]) -> Iterator[Path]:
    """Links are followed, since installers link one copy of a skill into several folders."""
    waiting, seen = [top], set[Path]()
    while waiting:
        folder = waiting.pop()
        if folder.resolve() in seen:
            continue
        seen.add(folder.resolve())
        if len(seen) > MAX_FOLDERS:
            raise SkillbenchError(
                f"{show(top)} has over {MAX_FOLDERS:,} folders. Name the one with the skills."
            )
        if file := skill_md_in(folder):
            yield file
        elif len(folder.relative_to(top).parts) < MAX_DEPTH:
            for path in sorted(folder.iterdir(), reverse=True):
                if folder == top and not path.exists():
                    raise SkillbenchError(f"{show(path)} is a link to nothing. Mend it.")
                if path.is_dir() and path.name not in IGNORED:
                    waiting.append(path)


@explained()
def _at_revision(path: Path, revision: str) -> SkillSource:
    """Write the revision's files to a temporary folder, and load them as any others."""
    existing = next(folder for folder in (path, *path.parents) if folder.is_dir())
    history = open_history(existing)
    resolved = existing.resolve() / path.relative_to(existing)
    name = resolved.relative_to(history.root).as_posix()
    tree = history.tree(history.commit(revision).id)
    is_skill_md = path.name.lower() == SKILL_MD.lower()
    start = posixpath.dirname(name) if is_skill_md else name
    files = {**_markdown_beside(tree, start), **_files_under(tree, start)}
    with temporary_folder() as folder:
        root = folder.resolve() / history.root.name
        write_tree(files, root)
        if not os.path.lexists(root / name):
            raise SkillbenchError(f"There is no {name} at the revision {revision}. Check both.")
        start_repository(files, root)  # so that each file counts as committed
        try:
            found = _on_disk(root / name, lambda inner: f"{inner.relative_to(root)}@{revision}")
        except SkillbenchError as error:
            raise SkillbenchError(str(error).replace(f"{root}/", f"{revision}:")) from error
    return SkillSource(
        found.name, path, tuple(replace(skill, folder=None) for skill in found.skills)
    )


def _markdown_beside(tree: Tree, folder: str) -> Tree:
    """What the skill in `folder` may link to."""
    if not any(path.lower() == f"{folder}/{SKILL_MD}".lower() for path in tree):
        return {}
    above = posixpath.join(posixpath.dirname(folder), "")
    return {p: blob for p, blob in tree.items() if p.startswith(above) and p.endswith(".md")}


def _files_under(tree: Tree, start: str) -> Tree:
    """The files under `start`, and those that its links lead to."""
    files: dict[str, Blob] = {}
    places = [start]
    while places:
        place = places.pop(0)
        for path, blob in tree.items():
            is_under = place in ("", ".") or f"{path}/".startswith(f"{place}/")
            if is_under and path not in files:
                files[path] = blob
                if blob.mode == SYMLINK:
                    target = posixpath.join(posixpath.dirname(path), os.fsdecode(blob.read()))
                    places.append(posixpath.normpath(target))
    return files
