"""What an agent is given for a trial: the statement, the skills and the custom agent."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from miners.tree import Blob, Tree
from skillbench.agents.external.custom import CustomAgent
from skillbench.agents.external.evidence import is_listed, is_named
from skillbench.agents.workdir import ArmFiles
from skillbench.integrations.otel.conversation import Conversation
from skillbench.runs.prepare import OpenedTask
from skillbench.skills import catalog
from skillbench.skills.sets import SkillSet
from skillbench.tasks.suite import Task
from skillbench.tasks.written import WrittenTask

AGENTS_MD = "AGENTS.md"
SKILL_FOLDERS = (catalog.FOLDER, ".github/skills", ".claude/skills")


@dataclass(frozen=True)
class Brief:
    task: Task
    skill_set: SkillSet
    custom: CustomAgent | None = None
    max_steps: int | None = None  # if the harness was told to stop there

    @property
    def given(self) -> SkillSet:
        """A task can ask for the skills to be in its prompt."""
        is_forced = isinstance(self.task, WrittenTask) and self.task.file.force_skills
        return replace(self.skill_set, forced=is_forced)

    @property
    def prompt(self) -> str:
        forced = (s for s in self.given.up_front if not s.is_instructions)
        return "\n\n".join([*map(catalog.content, forced), self.task.statement.strip()])

    @property
    def skill_in(self) -> str:
        if self.given.on_demand or not self.skill_set.skills:
            return "catalog" if self.skill_set.skills else ""
        return "user" if self.given.forced else "files"

    def layout(self, opened: OpenedTask, folders: tuple[str, ...] = SKILL_FOLDERS) -> ArmFiles:
        skills = self.skill_set.skills
        files = {p: blob for home in folders for p, blob in catalog.installed(skills, home).items()}
        text = "".join(f"\n{skill.body}\n" for skill in skills if skill.is_instructions)
        appended: Tree = {AGENTS_MD: Blob.of(text.encode())} if text else {}
        return ArmFiles.of(opened.start, opened.testbed, files, appended)

    def missing_from(self, conversation: Conversation) -> Iterator[str]:
        if not conversation.has_content:
            if (offered := conversation.offered) is not None:
                names = (skill.name for skill in self.given.on_demand)
                yield from (f"The skill {name}" for name in names if name not in offered)
            return
        texts = {f"The skill {skill.name}": skill.body for skill in self.given.up_front}
        texts |= {"The custom agent": self.custom.body} if self.custom else {}
        yield from (name for name, text in texts.items() if not conversation.quotes(text))
        prompts = conversation.prompts
        for skill in self.given.on_demand:
            if not any(is_listed(skill, prompt) or is_named(skill, prompt) for prompt in prompts):
                yield f"The skill {skill.name}"
