"""Grade a chat, and add its row to a run, which may already have others."""

import logging
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from skillbench.errors import SkillbenchError, TrialError
from skillbench.integrations.otel.chat import ImportedChat
from skillbench.integrations.otel.served import Served, model_columns
from skillbench.runs.options import Manifest
from skillbench.runs.prepare import TaskSetup
from skillbench.runs.recorder import Recorder
from skillbench.runs.results import MANIFEST, Results, TrialKey, TrialResult, manifest_of
from skillbench.runs.run import Run
from skillbench.runs.trial import Trial, run_trial
from skillbench.skills.sets import NONE
from skillbench.storage import digest

log = logging.getLogger(__name__)

PATIENCE = 1800  # seconds to wait while another trial of the run is graded


@dataclass(frozen=True)
class Entry:
    """A chat, and its place in a run."""

    chat: ImportedChat
    served: Served | None
    arm: str | None = None
    repeat: int | None = None  # None takes the next
    setup_sha256: str = ""  # of the harness's settings, if they are ours

    @property
    def trial_id(self) -> str:
        """The same in any format, and however much more the file has come to hold."""
        return digest(self.chat.conversation.spans[0].trace, self.chat.brief.task.id)[:16]

    @property
    def columns(self) -> dict[str, str]:
        talk, brief = self.chat.conversation, self.chat.brief
        columns = {"arm": self.arm or brief.skill_set.label or NONE, "agent": talk.harness}
        columns |= {"agent_sha256": digest(talk.harness, talk.version, self.setup_sha256)}
        columns |= {"agent_version": talk.version} | model_columns(talk.models, self.served)
        return columns | brief.skill_set.columns()

    def record(self, run: Run, csv: Path | None) -> Path:
        """A verdict that `csv` has for this trial stands. An `error` is replaced."""
        columns = self.columns
        with run:
            own = run.manifest([columns])
            if csv:
                manifest_of(csv)  # raises unless it is a run of ours
                results = Results(csv.resolve(), PATIENCE)
            else:
                label = f"{columns['agent']}-{columns['model']}"
                results = Results.create(run.project.out, label, own)
            with closing(results):
                self._add(run, results, own)
        return results.path

    def _add(self, run: Run, results: Results, own: Manifest) -> None:
        task, rows = self.chat.brief.task, results.rows()
        key = self._place(rows)
        if key in rows and rows[key]["outcome"] != "error":
            log.info(
                "%s %s was already graded, and that stands: %s.", *key[:2], rows[key]["outcome"]
            )
            return
        rows.pop(key, None)
        manifest = _joined(results.path, own, {arm for _, arm, _ in rows})
        if (requests := self.chat.conversation.requests) > 1:
            log.warning("The agent was prompted %d times, and all of its work counts.", requests)

        def record(result: TrialResult) -> None:
            manifest.write(results.folder / MANIFEST)
            results.keep(rows.values())
            Recorder(run, results).add(task, self.columns, result)

        setup = run.setup(task)
        trial = self._trial(setup, key)
        run_trial(trial, setup, lambda _: trial.attempt, record)

    def _place(self, rows: Mapping[TrialKey, Mapping[str, str]]) -> TrialKey:
        task, arm = self.chat.brief.task.id, self.columns["arm"]
        known = next((k for k, row in rows.items() if row.get("trial_id") == self.trial_id), None)
        if known and known[1] != arm:
            raise SkillbenchError(f"That conversation is already in the run, as {known[1]}.")
        taken = (repeat for *names, repeat in rows if names == [task, arm])
        return known or (task, arm, self.repeat or max(taken, default=0) + 1)

    def _trial(self, setup: TaskSetup, key: TrialKey) -> Trial:
        """The folder is read now, since the user may change it while the task's tests run."""
        talk, (_, arm, repeat) = self.chat.conversation, key
        started = f"{datetime.fromtimestamp(talk.chats[0].start, UTC):%Y-%m-%dT%H:%M:%SZ}"
        trial = Trial(setup.task, arm, talk.harness, repeat, "", started, self.trial_id)
        try:
            opened = setup.open()
        except TrialError:  # which `run_trial` meets again, and records
            return trial
        return replace(trial, attempt=self.chat.work(opened))


def _joined(csv: Path, new: Manifest, used: set[str]) -> Manifest:
    """A run has one version of each task, and of each arm that is `used` by a row."""
    old, (arm,) = manifest_of(csv), new.arms
    arms = [columns for columns in old.arms if columns["arm"] in used]
    judge = old.judge or new.judge
    options = old.options.model_copy(update={"judge": old.options.judge or new.options.judge})
    was = {
        "tasks": {name: old.tasks.get(name, sha256) for name, sha256 in new.tasks.items()},
        "arms": [next((columns for columns in arms if columns["arm"] == arm["arm"]), arm)],
        "judge": new.judge and judge,
        "test_settings": old.test_settings,
    }
    if difference := new.model_copy(update=was).difference(new):
        raise SkillbenchError(
            f"This can't join {csv}: {difference}. Undo that, or start a new run."
        )
    arms += [arm] * (arm not in arms)
    update = {"options": options, "tasks": old.tasks | new.tasks, "arms": arms, "judge": judge}
    return old.model_copy(update=update)
