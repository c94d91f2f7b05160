"""Whose fault it is when the command of `--agent-cmd` goes wrong.

Its model can't be seen, so this goes by how the command ended and by what it printed last.
"""

import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass

from skillbench.models.answers import MAX_MESSAGE, service_fault
from skillbench.skills.skill import Skill
from skillbench.tasks.trace import Setback
from skillbench.text import clip, duration, one_line
from skillbench.workspace.process import Finished

AT_ONCE = 10  # seconds, which is too little for a model to try a task and give up
LAST_LINES = 6  # of each stream. An error is often followed by advice, or spread over lines
_KILLED = (128 + signal.SIGKILL, 128 + signal.SIGSEGV, 128 + signal.SIGABRT)  # as a shell puts it

_COMPLAINT = re.compile(r"error|fatal|invalid|usage:|too long|\b[45]\d\d\b", re.IGNORECASE)
_ERROR_LINE = re.compile(r"^\W*(?:\w+ )?\w*(?:error|fatal)\b", re.IGNORECASE | re.MULTILINE)
_NOT_FOUND = re.compile(r"([^\s:]+): (?:command )?not found")
_SKILL_FOLDER = re.compile(r"\.(?:agents|claude)/skills")


@dataclass(frozen=True)
class Exit:
    """One run of a command."""

    command: str
    prompt: str
    skills: Sequence[Skill]
    finished: Finished  # its output is stdout alone
    stderr: str
    has_edited: bool

    def setback(self) -> Setback | None:
        finished, code = self.finished, self.finished.exit_code
        said = one_line((self._last_lines or [""])[-1])
        if line := self._service_fault():
            return Setback("error", "agent's model unavailable", one_line(line, 400))
        if finished.limit == "time":
            why = f"stopped after {duration(finished.seconds)}"
            return Setback("limit", "agent timed out", why)
        if finished.limit == "output":
            return Setback("limit", "agent printed too much")
        if code == 0 or self.has_edited:
            return None
        failed = Setback("failed", "agent command failed", f"exit code {code}: {said}")
        if self._is_a_skills_doing(said):
            return failed
        if code in (126, 127):
            remedy = "A program outside /usr needs its folder in `agent.read` in .bench/config.toml"
            return Setback("error", "agent command not found", f"{said}. {remedy}")
        has_replied = finished.output.strip() and not _COMPLAINT.search("\n".join(self._last_lines))
        if code in _KILLED or (finished.seconds < AT_ONCE and not has_replied):
            return Setback("error", "agent crashed", failed.detail)
        return failed

    @property
    def _last_lines(self) -> list[str]:
        streams = (self.finished.output.strip(), self.stderr.strip())
        return [clip(line, 2000) for text in streams for line in text.splitlines()[-LAST_LINES:]]

    def _service_fault(self) -> str | None:
        """The line that says so, if the command ended because it couldn't use its model."""
        finished, lines = self.finished, self._last_lines
        if finished.exit_code == 0 and not finished.limit:  # a pipe can hide the true exit code
            reply = finished.output.strip()
            is_message = len(reply) <= MAX_MESSAGE and _ERROR_LINE.search(reply or "\n".join(lines))
            if self.has_edited or not is_message:
                return None
        return service_fault(lines, self.prompt)

    def _is_a_skills_doing(self, said: str) -> bool:
        """Whether a skill's script failed. That counts against the skill, like any bad advice."""
        if _SKILL_FOLDER.search(self.stderr):
            return True
        if missing := _NOT_FOUND.search(said):
            files = (item for skill in self.skills for item in skill.files.items())
            scripts = (blob.text() for path, blob in files if not path.endswith(".md"))
            return missing[1] not in self.command and any(missing[1] in text for text in scripts)
        return not self.stderr.strip() and bool(_SKILL_FOLDER.search(self.command))
