"""Read the tasks and trigger queries in a skill's `evals/` folder, in the Agent Skills format."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, ConfigDict, Field

from miners.tree import Blob, Tree, is_safe
from skillbench.errors import SkillbenchError
from skillbench.storage import Record, Text, read_data
from skillbench.tasks.oracles import MAX_RUBRIC_LINES, ONE_OR_MORE, JudgeOracle, Rubric
from skillbench.tasks.written import TaskFile, WrittenTask
from skillbench.workspace.trees import read_folder

EVALS = "evals/evals.json"
QUERIES = "evals/eval_queries.json"
MAX_CASES = 10_000


class _Lenient(Record):
    """Unknown keys are ignored, since other tools add their own to these files."""

    model_config = ConfigDict(extra="ignore")


def _wording(check: Any) -> Any:
    """A check is a string, or a table that holds one."""
    keys = ("text", "description", "name") if isinstance(check, dict) else ()
    return next((check[key] for key in keys if check.get(key)), check)


_Checks = Annotated[list[Annotated[Text, BeforeValidator(_wording)]] | None, ONE_OR_MORE]


class _EvalCase(_Lenient):
    id: int | Text | None = None
    prompt: Text
    expected_output: str | None = None
    files: Annotated[list[Text] | None, ONE_OR_MORE] = None
    expectations: _Checks = Field(None, max_length=MAX_RUBRIC_LINES // 2)
    assertions: _Checks = Field(None, max_length=MAX_RUBRIC_LINES // 2)
    should_trigger: bool | None = None
    force_skill_invocation: bool = False


class _EvalsFile(_Lenient):
    skill_name: Text | None = None
    evals: list[_EvalCase] = Field(min_length=1, max_length=MAX_CASES)


class Query(_Lenient):
    """A request that should load a skill, or should not."""

    query: Text = Field(validation_alias=AliasChoices("query", "prompt"))
    should_trigger: bool
    skill: Text | None = None  # which skill it is about, if there are several


class _QueriesFile(_Lenient):
    queries: list[Query] = Field(max_length=MAX_CASES)


def read_queries(path: Path) -> list[Query]:
    """From a list of queries, or from the cases of an `evals.json` that say `should_trigger`."""
    data = read_data(path)
    if isinstance(data, dict) and "evals" in data:
        return [
            Query(query=case.prompt, should_trigger=case.should_trigger)
            for case in _EvalsFile.parse(data, path).evals
            if case.should_trigger is not None
        ]
    return _QueriesFile.parse({"queries": data} if isinstance(data, list) else data, path).queries


def read_evals(path: Path) -> Iterator[WrittenTask]:
    """One task for each case, with its checks as a judge's rubric."""
    data = read_data(path)
    evals = _EvalsFile.parse({"evals": data} if isinstance(data, list) else data, path)
    home = path.parent.parent if path.parent.name == "evals" else path.parent
    skill = evals.skill_name or home.name
    files = read_folder(home) if any(case.files for case in evals.evals) else {}
    for number, case in enumerate(evals.evals, start=1):
        where = f"{path}: `evals[{number}]"  # each message closes the backquote
        expected = (case.expected_output or "").strip()
        if lines := list(dict.fromkeys([*(case.expectations or []), *(case.assertions or [])])):
            rubric = Rubric(lines=lines, context=expected and f"A good result: {expected}")
        elif expected:
            rubric = Rubric(lines=[f"The result fits this description: {expected}"])
        elif case.should_trigger is not None:
            continue  # it is only a trigger query
        else:
            raise SkillbenchError(
                f"{where}` has no `expected_output`, `assertions` or `expectations`."
            )
        workspace = _inputs(case.files or [], files, where)
        inputs = f"\n\nInput files: {', '.join(workspace)}" if workspace else ""
        file = TaskFile(
            statement=case.prompt + inputs,
            skills=[skill],
            force_skills=case.force_skill_invocation,
            oracle=[JudgeOracle(type="judge", rubric=rubric)],
        )
        name = f"{skill[:50]}-{number if case.id is None else case.id}"
        yield WrittenTask(re.sub(r"^\W+|[^\w.-]+", "_", name)[:100], file, workspace)


def _inputs(names: list[str], files: Tree, where: str) -> Tree:
    """The files that a case names. Paths start at the skill's folder, or else at `evals/`."""
    found: dict[str, Blob] = {}
    for name in (posixpath.normpath(name.replace("\\", "/")) for name in names):
        for home in ("", "evals/"):
            own = {p: blob for p, blob in files.items() if f"{p}/".startswith(f"{home}{name}/")}
            if own and is_safe(name):
                found |= {p.removeprefix(home): blob for p, blob in own.items() if p != EVALS}
                break
        else:
            raise SkillbenchError(
                f"{where}.files` names {name}, which is not in the skill's folder."
            )
    return found
