"""Read the tasks and trigger queries in a skill's `evals.json`.

The format has no standard, so each key goes by every name that public collections give it.
"""

import json
import logging
import posixpath
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AliasChoices, BeforeValidator, ConfigDict, Field, JsonValue

from miners.tree import Blob, Tree, is_safe, parents
from skillbench.errors import SkillbenchError, once
from skillbench.storage import Record, Text, read_data
from skillbench.tasks.assertions import read_assertion
from skillbench.tasks.cases import CHECKS, EXPECTED, PROMPT, cases_in, is_case
from skillbench.tasks.oracles import ONE_OR_MORE, ArtifactOracle, JudgeOracle, WrittenOracle
from skillbench.tasks.withheld import could_grade, is_secret, private_files, without
from skillbench.tasks.written import TaskFile, WrittenTask
from skillbench.text import encodable
from skillbench.workspace.trees import read_folder

log = logging.getLogger(__name__)

EVALS = "evals/evals.json"
QUERIES = "evals/eval_queries.json"
MAX_CASES = 10_000

Found = TypeVar("Found")


class _Lenient(Record):
    """Unknown keys are ignored, since other tools add their own to these files."""

    model_config = ConfigDict(extra="ignore")


class Query(_Lenient):
    """A request that should load a skill, or should not."""

    query: Text = Field(validation_alias=AliasChoices("query", *PROMPT))
    should_trigger: bool
    skill: Text | None = None  # which skill it is about, if there are several


class _QueriesFile(_Lenient):
    queries: list[Query] = Field(max_length=MAX_CASES)


class _InputFile(_Lenient):
    """A file that the case spells out or, with no `content`, one in the skill's folder."""

    path: Text = Field(validation_alias=AliasChoices("path", "name", "filename"))
    content: str | None = Field(None, validation_alias=AliasChoices("content", "contents"))


def _as_files(files: Any) -> Any:
    """They may also be given as paths, or as one table from paths to contents."""
    if isinstance(files, dict):
        return [{"path": path, "content": content} for path, content in files.items()]
    files = [files] if isinstance(files, str) else files
    if not isinstance(files, list):
        return files
    return [{"path": file} if isinstance(file, str) else file for file in files]


class _Case(_Lenient):
    id: int | Text | None = None
    prompt: Text = Field(validation_alias=AliasChoices(*PROMPT))
    expected: JsonValue = Field(None, validation_alias=AliasChoices(*EXPECTED))
    files: Annotated[list[_InputFile], BeforeValidator(_as_files)] = []
    must_not: Annotated[list[Text], ONE_OR_MORE] = []
    should_trigger: bool | None = None
    force_skill_invocation: bool = False


def read_queries(path: Path) -> list[Query]:
    """From a list of queries, or from the cases of an `evals.json` that say which skill loads."""
    data = read_data(path)
    cases = cases_in(data)
    if (isinstance(data, dict) and cases) or any(is_case(c) and "query" not in c for c in cases):
        evals = _EvalsFile(path, data)
        return list(evals.each(evals.query))
    return _QueriesFile.parse({"queries": data} if isinstance(data, list) else data, path).queries


def read_evals(path: Path) -> list[WrittenTask]:
    """One task for each case. A bad case is named and left out, unless there is no good one."""
    evals = _EvalsFile(path, read_data(path))
    return list(evals.each(evals.task))


class _EvalsFile:
    def __init__(self, path: Path, data: object) -> None:
        self._path, self._cases, self._ids = path, cases_in(data), set[str]()
        if not 0 < len(self._cases) <= MAX_CASES:
            raise SkillbenchError(f"{path} needs a list `evals` of 1 to {MAX_CASES:,} cases.")
        folder = path.absolute().parent
        is_inner = folder.name == "evals" or (folder.parent / "SKILL.md").exists()
        self._home = folder.parent if is_inner else folder
        self._folder = f"{folder.name}/" if is_inner else ""
        names = [data.get("skill_name"), data.get("skill")] if isinstance(data, dict) else []
        self._skill = next((n for n in names if isinstance(n, str) and n.strip()), self._home.name)
        self._on_disk = once(self._read_home, SkillbenchError)

    def each(self, read: Callable[[Any, int, str], Found | None]) -> Iterator[Found]:
        problems, has_read = [], False
        for number, case in enumerate(self._cases, start=1):
            where = f"{self._path}, case {number}"
            try:
                if not isinstance(case, dict):
                    raise SkillbenchError(f"{where} must be a table of keys.")
                found = read(case, number, where)
            except SkillbenchError as error:
                problems.append(error)
                continue
            if found is not None:
                has_read = True
                yield found
        if problems and not has_read:
            raise problems[0]
        for problem in problems:
            log.warning("Leaving out %s", problem)

    def query(self, keys: dict[str, Any], _number: int, where: str) -> Query | None:
        case = _parse(keys, where)
        should = case.should_trigger
        if should is None and "expected_skill" in keys:
            should = keys["expected_skill"] in (self._skill, self._home.name)
        return None if should is None else Query(query=case.prompt, should_trigger=should)

    def task(self, keys: dict[str, Any], number: int, where: str) -> WrittenTask | None:
        case = _parse(keys, where)
        if not (oracles := self._oracles(case, keys, where)):
            if self.query(keys, number, where):
                return None
            raise SkillbenchError(
                f"{where} has no `expected_output`, `assertions` or `expectations`."
            )
        workspace = self._inputs(case.files, where)
        inputs = f"\n\nInput files: {', '.join(workspace)}" if workspace else ""
        stated = {
            "statement": case.prompt + inputs,
            "skills": [self._skill],
            "force_skills": case.force_skill_invocation,
            "oracle": oracles,
        }
        file = TaskFile.parse(stated, where)
        name = f"{self._skill[:50]}-{number if case.id is None else case.id}"
        name = re.sub(r"^\W+|[^\w.-]+", "_", name)[:100]
        if name in self._ids:
            raise SkillbenchError(f"{where} has the `id` of an earlier case. Change one.")
        self._ids.add(name)
        return WrittenTask(name, file, workspace)

    def _oracles(self, case: _Case, keys: dict[str, Any], where: str) -> list[WrittenOracle]:
        """Each check has the same share of the score."""
        checks = [
            read_assertion(check, f"{where}: `{key}[{number}]`")
            for key in CHECKS
            if (listed := keys.get(key))
            for number, check in enumerate(listed if isinstance(listed, list) else [listed], 1)
        ]
        checks += (f"The work does not do this: {line}" for line in case.must_not)
        typed = [check for check in checks if isinstance(check, ArtifactOracle)]
        sentences = list(dict.fromkeys(check for check in checks if isinstance(check, str)))
        expected = _as_text(case.expected)
        context = expected and f"A good result: {expected}"

        # No arm but the skill's could load it, so scoring that would make any skill seem to help.
        unscored = [line for line in sentences if _is_about_loading(line, self._skill)]
        lines = [line for line in sentences if line not in unscored]
        if not (lines or typed):
            if expected:
                lines, context = [f"The result fits this description: {expected}"], ""
            else:
                lines, unscored = unscored, []

        rubrics = [(lines, len(lines) if typed else 1), (unscored, 0)]
        judged = (
            {"type": "judge", "rubric": {"lines": own, "context": context}, "weight": weight}
            for own, weight in rubrics
            if own
        )
        return [*(JudgeOracle.parse(oracle, where) for oracle in judged), *typed]

    def _inputs(self, files: list[_InputFile], where: str) -> Tree:
        found: dict[str, Blob] = {}
        for file in files:
            name = posixpath.normpath(file.path.replace("\\", "/"))
            if not is_safe(name):
                raise SkillbenchError(f"{where}: `files` names {name}, outside the skill's folder.")
            if file.content is not None:
                found[name] = Blob.of(encodable(file.content).encode())
            elif named := self._named(name):
                found |= named
            else:
                raise SkillbenchError(
                    f"{where}: `files` names {name}, which is missing or withheld."
                )
        if both := found.keys() & {folder for path in found for folder in parents(path)}:
            raise SkillbenchError(f"{where}: `files` has {min(both)} as a file and as a folder.")
        return found

    def _named(self, name: str) -> Tree:
        """A file or a folder's files. Paths start at the skill's folder, or else at this file's."""
        by_name, in_folders = self._on_disk()
        for start in ("", self._folder):
            path = start + name
            if path in by_name:
                return {name: by_name[path]}
            if inner := [p for p in in_folders if p.startswith(f"{path}/")]:
                return {p.removeprefix(start): in_folders[p] for p in inner}
        return {}

    def _read_home(self) -> tuple[Tree, Tree]:
        """The files that a case may name, and those of them that come with a named folder."""
        files = read_folder(self._home)
        samples = self._folder or "evals/"  # a `.env` that is kept with the evals is an input
        secrets = [
            p for p, blob in files.items() if is_secret(p, blob) and not p.startswith(samples)
        ]
        files = without(files, {self._folder + self._path.name, *secrets} & files.keys())
        grading = [path for path, blob in files.items() if could_grade(path, blob)]
        return files, without(files, [*grading, *private_files(self._home, files)])


def _parse(keys: dict[str, Any], where: str) -> _Case:
    return _Case.parse({key: value for key, value in keys.items() if value is not None}, where)


def _as_text(expected: JsonValue) -> str:
    if isinstance(expected, str):
        return encodable(expected.strip())
    return "" if expected in (None, [], {}) else encodable(json.dumps(expected, ensure_ascii=False))


def _is_about_loading(line: str, skill: str) -> bool:
    loads = r"\b(load|read|activat|invok|trigger|select)(e|es|ed|s|ing)?\b"
    own = rf"(?<![\w-]){re.escape(skill)}`? skill\b|SKILL\.md"
    is_named = re.search(own, line) and re.search(loads, line, re.IGNORECASE)
    return bool(is_named or re.search(rf"{loads} (the|this) skill\b(?!')", line, re.IGNORECASE))
