"""`draft`: lint a skill, and have a model write its first rules and trigger queries."""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import tomli_w

from skillbench.activity import activity
from skillbench.config import RULES
from skillbench.errors import SkillbenchError, explained
from skillbench.runs.models import Models, RunModel
from skillbench.runs.options import model_settings
from skillbench.skills.drafting import SETTINGS, DraftedRule, Drafter, NoAnswer
from skillbench.skills.lint import lint
from skillbench.skills.skill import Skill
from skillbench.skills.sources import find_skills
from skillbench.storage import write_bytes
from skillbench.tasks.evals import QUERIES
from skillbench.tasks.rules import SKILL_RULES, parse_rule
from skillbench.text import StrPath, one_line

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Draft:
    """What was found in one skill, and written for it."""

    skill: str
    faults: list[str]  # against the specification
    rules: list[str] = field(default_factory=list)
    queries: int = 0
    files: list[str] = field(default_factory=list)


@explained()
def draft(
    skill: StrPath,
    *,
    model: StrPath | None = None,
    lint_only: bool = False,
    root: StrPath = ".",
    **settings: float | bool | None,
) -> list[Draft]:
    """`skill` may be a set, or a file of instructions, whose rules become the project's.

    A file that exists is left as it is.
    """
    if not os.path.lexists(skill):
        raise SkillbenchError(f"{skill} does not exist. Name a skill's folder, or its file.")
    skills = find_skills(os.path.abspath(skill)).skills
    missing = [[] if lint_only else list(_missing_files(each, Path(root))) for each in skills]
    if not any(missing):
        return [Draft(each.name, list(lint(each))) for each in skills]
    with Models(Path(root)) as models:
        changes = SETTINGS | model_settings(settings, "draft")
        (writer,) = models.load([str(model)] if model else [], changes)
        return [_draft(*job, writer) for job in zip(skills, missing, strict=True)]


def _missing_files(skill: Skill, root: Path) -> Iterator[Path]:
    folder = skill.folder
    for path in [folder / SKILL_RULES, folder / QUERIES] if folder else [root / RULES]:
        if os.path.lexists(path):
            log.info("Keeping %s. To draft it again, delete it.", path)
        elif folder and not path.resolve().is_relative_to(folder):
            raise SkillbenchError(f"{path.parent} is a link out of the skill. Remove it.")
        else:
            yield path


def _draft(skill: Skill, paths: Sequence[Path], model: RunModel) -> Draft:
    drafter, author = Drafter(model.chat, skill), f"model-written, by {one_line(model.name)}"
    rules, queries, written = list[DraftedRule](), dict[str, bool](), []
    for path in paths:
        try:
            with activity(f"{skill.name}: drafting {path.name}"):
                if path.suffix == ".toml":
                    rules = [rule for rule in drafter.rules() if _is_valid(rule, path)]
                    text = _rules_file(rules, author) if rules else ""
                else:
                    queries = drafter.queries()
                    text = _queries_file(queries, author) if queries else ""
        except NoAnswer as error:  # the other files, and the set's other skills, may still do
            log.warning("%s was not drafted. %s", path, error)
            continue
        if text:
            write_bytes(path, text.encode())
            written.append(str(path))
        else:
            log.warning("%s found nothing to put in %s. Try another --model.", model.name, path)
    names = [rule.table["name"] for rule in rules]
    return Draft(skill.name, list(lint(skill)), names, len(queries), written)


def _is_valid(rule: DraftedRule, path: Path) -> bool:
    try:
        parse_rule(rule.table["name"], rule.table, path)
    except SkillbenchError:  # such as a path outside the project
        return False
    return True


def _rules_file(rules: Sequence[DraftedRule], author: str) -> str:
    heading = f"# These rules are {author}. Check each against the words quoted above it.\n"
    tables = (f'# "{rule.quote}"\n[[rule]]\n{tomli_w.dumps(rule.table)}' for rule in rules)
    return "\n".join([heading, *tables])


def _queries_file(queries: dict[str, bool], author: str) -> str:
    entries = (
        json.dumps({"query": query, "should_trigger": should, "note": author}, ensure_ascii=False)
        for query, should in queries.items()
    )
    return "[\n  " + ",\n  ".join(entries) + "\n]\n"
