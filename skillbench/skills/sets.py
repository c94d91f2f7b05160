"""The skills of one arm, and the arms that `--skill` and `--ablate` ask for."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from skillbench.errors import SkillbenchError
from skillbench.skills.sections import sections_of
from skillbench.skills.skill import Skill
from skillbench.skills.sources import SkillSource, find_skills
from skillbench.storage import digest
from skillbench.tasks.suite import Task
from skillbench.tasks.written import WrittenTask
from skillbench.text import one_line, some

log = logging.getLogger(__name__)

NONE, PLACEBO, ALL = "none", "placebo", "all"
MAX_SECTIONS = 50


@dataclass(frozen=True)
class SkillSet:
    label: str = ""
    skills: tuple[Skill, ...] = ()
    forced: bool = False  # put in the prompt, instead of left for the agent to load
    variant_of: str = ""  # for a placebo or an ablation, the label of the original set
    ablated: str = ""  # the skill, or the section of one, that was left out
    invoked: str = ""  # the skill that the request calls for by name

    @property
    def up_front(self) -> list[Skill]:
        return [
            s for s in self.skills if self.forced or s.is_instructions or s.name == self.invoked
        ]

    @property
    def on_demand(self) -> list[Skill]:
        """The skills that the model is told of, and may load."""
        return [s for s in self.skills if not (self.forced or s.is_instructions or s.user_only)]

    def for_task(self, task: Task) -> "SkillSet":
        """The set as an agent has it on this task."""
        first_word = task.statement.split(maxsplit=1)[:1]
        invoked = (s.name for s in self.skills if s.user_only and first_word == [f"/{s.name}"])
        given = replace(self, invoked=next(invoked, ""))
        if not isinstance(task, WrittenTask):
            return given
        skills = tuple(_without_copies(skill, task.answers) for skill in self.skills)
        return replace(given, skills=skills, forced=self.forced or task.file.force_skills)

    def columns(self) -> dict[str, str]:
        """The cells that describe this set in a run's CSV."""
        if not self.skills:
            return {}
        return {
            "skills": self.label,
            "skills_sha256": digest([skill.sha256 for skill in self.skills], self.forced),
            "skills_offered": ";".join(skill.name for skill in self.skills),
            "variant_of": self.variant_of,
            "ablated": self.ablated,
        }


def _without_copies(skill: Skill, answers: set[str]) -> Skill:
    """A file that the instructions name stays: a task may well expect the skill's own template."""
    files = {p: b for p, b in skill.files.items() if b.id not in answers or skill.mentions(p)}
    return skill if skill.is_instructions else replace(skill, files=files)


def skill_sets_for(sources: Sequence[str], forced: bool = False) -> list[SkillSet]:
    """A set for each source, labelled by its name, plus its folder or a hash if names clash."""
    found = list({(item.name, item.place): item for item in map(find_skills, sources)}.values())
    skill_sets: dict[str, SkillSet] = {}
    for item in found:
        label = one_line(_label(item, found))  # the form that it will have in the CSV
        if label in (NONE, PLACEBO, ALL) or label in skill_sets:
            label += f"@{digest([skill.sha256 for skill in item.skills], str(item.place))[:6]}"
        skill_sets[label] = SkillSet(label, item.skills, forced)
    hidden = sorted({skill.name for item in found for skill in item.skills if skill.user_only})
    if hidden and not forced:
        log.warning(
            "`disable-model-invocation` hides %s from a model that chooses its skills. Start a "
            "request with /%s to load it, or score it with --force-skills.",
            some(hidden),
            hidden[0],
        )
    return list(skill_sets.values())


def _label(item: SkillSource, found: list[SkillSource]) -> str:
    namesakes = [other.place for other in found if other.name == item.name]
    if len(namesakes) == 1:
        return item.name
    parts = item.place.relative_to(os.path.commonpath(namesakes)).parts
    return f"{item.name}@{'-'.join(parts[:-1] or parts)}"


def ablations(skill_sets: Sequence[SkillSet]) -> list[SkillSet]:
    """The set without each skill in turn, or a lone skill without each section.

    Several sets are first joined into one.
    """
    skills: dict[str, Skill] = {}
    for skill in (skill for skill_set in skill_sets for skill in skill_set.skills):
        if skills.setdefault(skill.name, skill).sha256 != skill.sha256:
            raise SkillbenchError(f"--ablate takes one set, but there are two of {skill.name}.")
    if not skills:
        raise SkillbenchError("--ablate needs a --skill.")
    if len(skills) == 1:
        return _without_sections(skill_sets[0])
    is_joined = len(skill_sets) > 1
    first = skill_sets[0]
    whole = SkillSet(ALL, tuple(skills.values()), first.forced) if is_joined else first
    parts = [
        SkillSet(
            label=f"{whole.label}-without-{name}",
            skills=tuple(skill for skill in whole.skills if skill.name != name),
            forced=whole.forced,
            variant_of=whole.label,
            ablated=name,
        )
        for name in skills
    ]
    return [whole, *parts] if is_joined else parts  # a single set is an arm already


def _without_sections(whole: SkillSet) -> list[SkillSet]:
    (skill,) = whole.skills
    sections = sections_of(skill.body)
    if not 0 < len(sections) <= MAX_SECTIONS:
        raise SkillbenchError(
            f"--ablate needs two skills or more, or one with 2 to {MAX_SECTIONS} sections, and "
            f"{whole.label} has {len(sections) or 'just one'}. Divide it with headings."
        )
    return [
        replace(
            whole,
            label=f"{whole.label}-without-{section.slug}",
            skills=(skill.with_body(section.removed_from(skill.body)),),
            variant_of=whole.label,
            ablated=section.title,
        )
        for section in sections
    ]
