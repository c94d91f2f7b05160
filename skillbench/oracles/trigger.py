"""Grade a trigger query: was the skill loaded if it should have been, and only then?"""

from dataclasses import dataclass, field

from skillbench.oracles.base import Grader, Verdict
from skillbench.tasks.trace import Attempt
from skillbench.tasks.written import Trigger
from skillbench.text import one_line


@dataclass
class TriggerGrader(Grader):
    query: str
    trigger: Trigger
    reference: Attempt = field(default_factory=Attempt)

    def grade(self, attempt: Attempt) -> Verdict:
        loaded = attempt.transcript.skills_loaded
        detail = f'loaded {" and ".join(loaded) or "no skill"} for "{one_line(self.query)}"'
        if (self.trigger.skill in loaded) == self.trigger.is_wanted:
            return Verdict("passed", 100.0, detail=detail)
        return Verdict("failed", 0.0, "missed" if self.trigger.is_wanted else "false alarm", detail)
