"""Placebos: neutral text as long as a skill, which shows what its length alone does."""

import json
import random
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace

from miners.tree import Blob
from skillbench.skills.sets import SkillSet
from skillbench.skills.skill import SKILL_MD, Skill

_THINGS = ("river", "harbour", "orchard", "meadow", "old bridge", "pine wood", "mill pond", "hill")
_STATES = ("is quiet", "looks grey", "lies in shade", "smells of rain", "is full of birds")
_TIMES = ("in the morning", "after a storm", "in late autumn", "on most days", "towards evening")
_DESCRIPTION = "Notes on the weather in a valley."


def placebo_for(skill_set: SkillSet, label: str, size: Callable[[str], int]) -> SkillSet:
    """A placebo for each skill in the set. `size` counts a text's tokens.

    A skill that is loaded on demand keeps its name and description, so that the agent is as likely
    to load the placebo.
    """
    skills = []
    for number, skill in enumerate(skill_set.skills, start=1):
        bare = skill
        if skill_set.forced and not skill.is_instructions:
            bare = replace(skill, name=f"notes-{number}", description=_DESCRIPTION)
        skills.append(_filled(bare, size(skill.text), size, seed=number - 1))
    return SkillSet(label, tuple(skills), skill_set.forced, variant_of=skill_set.label)


def _filled(skill: Skill, target: int, size: Callable[[str], int], seed: int) -> Skill:
    """`skill` with a neutral body that brings it to `target` tokens.

    Each `seed` gives other prose, so that a trace shows which placebo of a set was loaded.
    """
    choose = random.Random(seed).choice
    prose = "".join(
        f"The {choose(_THINGS)} {choose(_STATES)} {choose(_TIMES)}." + (" " if n % 6 else "\n\n")
        for n in range(1, target // 6 + 2)  # no sentence has fewer than 6 tokens
    )

    def size_at(length: int) -> int:
        return size(replace(skill, body=prose[:length].rstrip()).text)

    length = bisect_left(range(len(prose)), target, lo=1, key=size_at)
    body = prose[:length].rstrip()
    if skill.is_instructions:
        return Skill(skill.name, "", body, {skill.name: Blob.of(f"{body}\n".encode())})
    header = f"name: {json.dumps(skill.name)}\ndescription: {json.dumps(skill.description)}"
    header += "\ndisable-model-invocation: true" if skill.user_only else ""
    file = Blob.of(f"---\n{header}\n---\n{body}\n".encode())
    return Skill(skill.name, skill.description, body, {SKILL_MD: file}, user_only=skill.user_only)
