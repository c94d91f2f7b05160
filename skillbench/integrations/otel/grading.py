"""Grade an imported chat, and add its row to a run, which may already have others."""

import logging
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from skillbench.errors import SkillbenchError, TrialError
from skillbench.integrations.otel.chat import ImportedChat
from skillbench.models.address import Address
from skillbench.models.client import ApiClient
from skillbench.models.refusals import Refusal
from skillbench.runs.options import Manifest
from skillbench.runs.prepare import TaskSetup
from skillbench.runs.progress import Progress
from skillbench.runs.recorder import Recorder
from skillbench.runs.results import MANIFEST, Results, TrialKey, TrialResult, manifest_of
from skillbench.runs.run import Run
from skillbench.runs.trial import Trial, run_trial
from skillbench.skills.sets import NONE, SkillSet
from skillbench.storage import digest
from skillbench.text import one_line

log = logging.getLogger(__name__)

LOCK_SECONDS = 1800  # how long to wait for a CSV while another of its trials is being graded

_MODEL_COLUMNS = ["model", "model_sha256", "pin_sha256", "pinned", "engine", "backend"]
_MODEL_COLUMNS += ["temperature", "context", "max_tokens", "thinking_tokens"]


@dataclass(frozen=True)
class ServedModel:
    """The model behind a running `skillbench serve`, which is how an import gets a pin."""

    url: str
    id: str  # the name that a harness asks for
    columns: dict[str, str]
    context: int
    max_tokens: int  # of a reply, with its thinking

    @classmethod
    def at(cls, url: str) -> "ServedModel":
        if not (address := Address.parse(url)):
            raise SkillbenchError("Give --endpoint the URL that `skillbench serve` prints.")
        try:
            with closing(ApiClient(address, "", is_ours=True)) as client:
                (card,) = client.list_models()
            columns = {name: str(card["skillbench"][name]) for name in _MODEL_COLUMNS}
            max_tokens = int(columns["max_tokens"]) + int(columns["thinking_tokens"])
            return cls(address.url, str(card["id"]), columns, int(columns["context"]), max_tokens)
        except (Refusal, ValueError, LookupError, TypeError) as error:
            raise SkillbenchError(
                f"`skillbench serve` does not answer at {address.url}. Start it there, and leave "
                "it running: it says which pin the trial had."
            ) from error


@dataclass(frozen=True)
class ImportedTrial:
    """A chat, with what is needed to give it a row."""

    chat: ImportedChat
    skill_set: SkillSet  # the arm's, whether or not this task forces its skills
    served: ServedModel | None  # without it, the row is unpinned
    arm: str | None = None  # by default, named after the skills
    repeat: int | None = None  # by default, the next
    setup_sha256: str = ""  # of the harness's settings, if we wrote them

    def record(self, run: Run, csv: Path | None) -> Path:
        """Grade it into `csv`, or into a new one. An earlier verdict stands, but not an `error`."""
        columns = self._columns()
        with run:
            manifest = run.manifest([columns])
            if csv:
                manifest_of(csv)  # raises unless it is a run of ours
                results = Results(csv.resolve(), LOCK_SECONDS)
            else:
                label = f"{columns['agent']}-{columns['model']}"
                results = Results.create(run.project.out, label, manifest)
            with closing(results):
                self._add_row(run, results, manifest, columns)
        return results.path

    def _add_row(
        self, run: Run, results: Results, own_manifest: Manifest, columns: dict[str, str]
    ) -> None:
        task, arm, rows = self.chat.task, columns["arm"], results.rows()
        key = self._key(rows, arm)
        if key in rows and (outcome := rows[key]["outcome"]) != "error":
            log.info("%s %s was already graded, and that stands: %s.", task.id, arm, outcome)
            return
        rows.pop(key, None)
        manifest = _joined_manifest(results.path, own_manifest, {arm for _, arm, _ in rows})
        if (times := self.chat.conversation.times_prompted) > 1:
            log.warning("The agent was prompted %d times, and all of its work counts.", times)

        def record(result: TrialResult) -> None:
            manifest.write(results.folder / MANIFEST)
            results.keep(rows.values())
            Recorder(run, results, Progress(tasks=1)).add(task, columns, result)

        setup = run.setup(task)
        trial = self._trial(setup, key)
        run_trial(trial, setup, lambda _: trial.attempt, record)

    def _columns(self) -> dict[str, str]:
        conversation = self.chat.conversation
        return {
            "arm": self.arm or self.skill_set.label or NONE,
            "agent": conversation.harness,
            "agent_sha256": digest(conversation.harness, conversation.version, self.setup_sha256),
            "agent_version": conversation.version,
            **self._model_columns(conversation.models),
            **self.skill_set.columns(),
        }

    def _model_columns(self, names_in_trace: list[str]) -> dict[str, str]:
        if self.served is None:
            name = "+".join(names_in_trace) or "unknown"
            return {"model": name, "pin_sha256": digest(name), "pinned": "false"}
        url, served_name = self.served.url, one_line(self.served.id)
        if others := [name for name in names_in_trace if name != served_name]:
            raise SkillbenchError(f"The agent asked {others[0]}, but {url} serves {served_name}.")
        return self.served.columns

    @property
    def _trial_id(self) -> str:
        """The same in every format, and however much is added to the file later."""
        return digest(self.chat.conversation.spans[0].trace, self.chat.task.id)[:16]

    def _key(self, rows: Mapping[TrialKey, Mapping[str, str]], arm: str) -> TrialKey:
        """The key of this chat's row, if it has been imported before, or else a new one."""
        for key, row in rows.items():
            if row.get("trial_id") == self._trial_id:
                if key[1] != arm:
                    raise SkillbenchError(f"That conversation is already in the run, as {key[1]}.")
                return key
        task_id = self.chat.task.id
        repeats = [key[2] for key in rows if key[:2] == (task_id, arm)]
        return task_id, arm, self.repeat or max(repeats, default=0) + 1

    def _trial(self, setup: TaskSetup, key: TrialKey) -> Trial:
        """The folder is read now, since the user may change it while the task's tests run."""
        _, arm, repeat = key
        conversation = self.chat.conversation
        started = datetime.fromtimestamp(conversation.requests[0].start, UTC)
        trial = Trial(
            setup.task,
            arm,
            conversation.harness,
            repeat,
            started_at=f"{started:%Y-%m-%dT%H:%M:%SZ}",
            trial_id=self._trial_id,
        )
        try:
            opened = setup.open()
        except TrialError:  # `run_trial` will meet it again, and record it
            return trial
        return replace(trial, attempt=self.chat.attempt(opened))


def _joined_manifest(csv: Path, new: Manifest, arms_with_rows: set[str]) -> Manifest:
    """The run's manifest with the new trial's. A run has one version of each task and arm."""
    old, (arm,) = manifest_of(csv), new.arms
    arms = [columns for columns in old.arms if columns["arm"] in arms_with_rows]
    judge = old.judge or new.judge
    # What the new manifest would say, if nothing had changed since the run's earlier trials.
    expected = {
        "tasks": {name: old.tasks.get(name, sha256) for name, sha256 in new.tasks.items()},
        "arms": [next((columns for columns in arms if columns["arm"] == arm["arm"]), arm)],
        "judge": new.judge and judge,
        "test_settings": old.test_settings,
    }
    if difference := new.model_copy(update=expected).difference(new):
        raise SkillbenchError(
            f"This can't join {csv}: {difference}. Undo that, or start a new run."
        )
    if arm not in arms:
        arms.append(arm)
    options = old.options.model_copy(update={"judge": old.options.judge or new.options.judge})
    update = {"options": options, "tasks": old.tasks | new.tasks, "arms": arms, "judge": judge}
    return old.model_copy(update=update)
