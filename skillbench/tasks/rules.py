"""A rule: an oracle on how the agent worked, applied to every trial and kept out of its score."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import Field

from miners.tree import Tree
from skillbench.errors import SkillbenchError
from skillbench.storage import DATA, Stored, digest
from skillbench.tasks.oracles import (
    ORACLES,
    JudgeOracle,
    Rubric,
    ScriptOracle,
    WrittenOracle,
    with_rubric,
)
from skillbench.text import one_line
from skillbench.workspace.trees import contents, read_folder

READY_MADE = DATA / "rules.toml"
SKILL_RULES = "evals/rules.toml"
MAX_RULES, MAX_CONDITIONS, MAX_NAME = 100, 10, 80

_CONDITIONS = ("when", "unless")
# A rule may leave out `type`, since these keys give it away.
_TYPE_BY_KEY = {"run": "script", "rubric": "judge", "new": "tests", "ids": "tests"}


@dataclass(frozen=True)
class Rule:
    name: str
    oracle: WrittenOracle
    when: Sequence[WrittenOracle] = ()  # it applies only if all of these pass
    unless: Sequence[WrittenOracle] = ()  # and none of these
    support: Tree = field(default_factory=dict)  # files for its scripts
    needs_tools: bool | None = None  # whether `edit` can't show it; by default its keys decide

    @property
    def oracles(self) -> list[WrittenOracle]:
        return [self.oracle, *self.when, *self.unless]

    @property
    def rubrics(self) -> list[Rubric]:
        return [oracle.rubric for oracle in self.oracles if isinstance(oracle, JudgeOracle)]

    @property
    def sha256(self) -> str:
        groups = ([self.oracle], self.when, self.unless)
        stated = [[o.model_dump(mode="json", exclude_defaults=True) for o in own] for own in groups]
        given = [] if self.needs_tools is None else [self.needs_tools]
        return digest(stated, contents(self.support), *given)


class _RulesFile(Stored):
    rule: list[dict[str, Any]] = Field([], max_length=MAX_RULES)


def read_rules(path: Path) -> list[Rule]:
    """None if there is no such file. Scripts get the files in the folder of the same name."""
    if not (path.exists() or path.is_symlink()):
        return []
    rules: dict[str, Rule] = {}
    for number, table in enumerate(_RulesFile.read(path).rule, start=1):
        name = table.get("name")
        if not isinstance(name, str) or not name.strip() or len(name) > MAX_NAME:
            raise SkillbenchError(
                f"{path}: give `rule[{number}]` a `name` of up to {MAX_NAME} characters."
            )
        if (name := one_line(name)) in rules:
            raise SkillbenchError(f"{path}: two rules have the `name` {name!r}. Rename one.")
        rules[name] = parse_rule(name, table, path)
    return list(rules.values())


@cache
def ready_made() -> dict[str, Rule]:
    return {rule.name: rule for rule in read_rules(READY_MADE)}


def parse_rule(name: str, table: dict[str, Any], path: Path) -> Rule:
    """`table` is a `[[rule]]` of the file at `path`."""
    source = f"{path}, rule {name!r}"
    when, unless = (list(_conditions(table, key, path, source)) for key in _CONDITIONS)
    own = {key: value for key, value in table.items() if key not in ("name", *_CONDITIONS)}
    if not isinstance(needs_tools := own.pop("needs_tools", None), bool | None):
        raise SkillbenchError(f"{source}: `needs_tools` must be true or false.")
    if own:
        oracle = _oracle(own, path, source)
    else:
        stock = _ready_made(name, source)
        oracle, when, unless = stock.oracle, [*stock.when, *when], [*stock.unless, *unless]
    folder = path.with_suffix("")
    has_script = any(isinstance(each, ScriptOracle) for each in (oracle, *when, *unless))
    support = read_folder(folder) if has_script and folder.is_dir() else {}
    return Rule(name, oracle, when, unless, support, needs_tools)


def _ready_made(name: str, source: str) -> Rule:
    rules = ready_made()
    if name.lower() not in rules:
        close = difflib.get_close_matches(name.lower(), rules, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"Those are: {', '.join(rules)}."
        raise SkillbenchError(f"{source}: it checks nothing, and is no ready-made rule. {hint}")
    return rules[name.lower()]


def _conditions(
    table: dict[str, Any], key: str, path: Path, source: str
) -> Iterator[WrittenOracle]:
    given = table.get(key, [])
    given = given if isinstance(given, list) else [given]
    if len(given) > MAX_CONDITIONS or not all(isinstance(each, dict) for each in given):
        raise SkillbenchError(
            f'{source}: `{key}` takes an oracle\'s keys, as in {{ changes = "src" }}, or a list '
            f"of up to {MAX_CONDITIONS} such tables."
        )
    return (_oracle(each, path, f"{source}, `{key}`") for each in given)


def _oracle(table: dict[str, Any], path: Path, source: str) -> WrittenOracle:
    if scoring := table.keys() & {"weight", "required"}:
        raise SkillbenchError(f"{source}: remove `{min(scoring)}`, since a rule changes no score.")
    implied = next((kind for key, kind in _TYPE_BY_KEY.items() if key in table), "artifact")
    if (kind := str(table.get("type", implied))) not in ORACLES:
        raise SkillbenchError(f"{source}: `type` must be one of {', '.join(ORACLES)}.")
    table = with_rubric(table, path.parent, f"{source}: `rubric`")
    return ORACLES[kind].parse(table | {"type": kind}, source)
