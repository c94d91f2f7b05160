"""What the `tools` agent says around the task and each result, to keep a small model on course."""

from dataclasses import dataclass

from skillbench.tasks.trace import Call
from skillbench.text import clip

MAX_RESTATED = 400  # characters of the statement

_FILES = "The project has these files, which you can read:\n{}\n\nThe task:\n"
_SKILL_FIRST = "\n\nFirst say which skill's description fits this task, if any does, and load it."
_FAILED = "That call failed, and changed nothing."
_AGAIN = "You have done this before, with the same result. Do something else, or call finish."
_GO_ON = "The task was: {}\nIf it is done, call finish. If not, make the next call."
_LAST = "The task was: {}\nYou have one call left. Call finish, with your answer so far."
PROMPTS = (_FILES, _SKILL_FIRST, _FAILED, _AGAIN, _GO_ON, _LAST)


@dataclass(frozen=True)
class Reminders:
    """A model behind an API gets few, since it may take a reminder for a question and end there."""

    statement: str
    is_api: bool

    def request(self, files: str, has_catalog: bool) -> str:
        """Without the last part, a small model overlooks the catalog in the system prompt."""
        last = _SKILL_FIRST if has_catalog and not self.is_api else ""
        return (files and _FILES.format(files)) + self.statement + last

    def after(self, call: Call, is_repeat: bool, must_finish: bool) -> str:
        """A small model takes errors for successes, and soon forgets what it was asked."""
        warning = _AGAIN if is_repeat else "" if call.ok else _FAILED
        task = _LAST if must_finish else "" if self.is_api else _GO_ON
        return "\n".join(filter(None, [warning, task.format(clip(self.statement, MAX_RESTATED))]))
