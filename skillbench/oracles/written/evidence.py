"""What a judge is shown of an attempt."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from skillbench.oracles.base import Submission
from skillbench.tasks.filters import is_under
from skillbench.tasks.oracles import JudgeOracle
from skillbench.tasks.trace import Call
from skillbench.text import fenced, one_line
from skillbench.workspace.patches import as_patch

_SKILL_FOLDER = re.compile(r"\S*\.\w+/skills/[^/\s]+/(?=\S)")
_ARM_FILES = re.compile(r"\b(SKILL|AGENTS|CLAUDE)\.md|\.(agents|claude|github/skills)\b")
_ABOUT_SKILLS = re.compile(rf"(?i)\bskills?\b|{_ARM_FILES.pattern}")


@dataclass(frozen=True)
class JudgeInput:
    """All that a judge is shown."""

    statement: str
    reply: str = ""
    diff: str = ""
    actions: str = ""
    files: str = ""

    @classmethod
    def of(cls, oracle: JudgeOracle, submission: Submission) -> "JudgeInput":
        statement, tree = submission.task.statement, submission.tree
        with_skills = any(map(_ABOUT_SKILLS.search, [statement, *oracle.rubric.lines]))
        shown = [p for p in sorted(tree) if any(is_under(p, glob) for glob in oracle.files)]
        return cls(
            statement,
            reply=submission.transcript.reply.strip(),
            diff=_diff(submission),
            actions="\n".join(_actions(submission.transcript.calls or [], with_skills)),
            files="\n\n".join(f"{path}:\n{tree[path].text()}" for path in shown),
        )

    def text(self) -> str:
        parts = {
            "The task": self.statement,
            "Files, as they are now": self.files,
            "What was done, in order": self.actions,
            "The changes made": self.diff or "(none)",
            "The final reply": self.reply or "(none)",
        }
        return "\n\n".join(f"{title}:\n{fenced(text)}" for title, text in parts.items() if text)


def _actions(calls: list[Call], with_skills: bool) -> Iterator[str]:
    """Finding and loading a skill gives the arm away, so it is shown only `with_skills`.

    Using a skill's script or reference is work, and is shown without the skill's folder.
    """
    for call in calls:
        if not call.ok or call.tool == "finish":
            continue
        line = f"{call.tool} {next(iter(call.arguments.values()), '')}"
        plain = _SKILL_FOLDER.sub("", one_line(line))
        if with_skills:
            yield one_line(line)
        elif not (call.loaded or call.tool == "skill" or _ARM_FILES.search(plain)):
            yield plain


def _diff(submission: Submission) -> str:
    """Without binary data and blobs' ids, which would only use up the judge's context."""
    patch = as_patch(submission.task.workspace, submission.changes).decode(errors="replace")
    patch = re.sub(r"(?ms)^GIT binary patch\n.*?(?=^diff --git |\Z)", "(binary)\n", patch)
    return re.sub(r"(?m)^index \w+\.\.\w+.*\n", "", patch)
