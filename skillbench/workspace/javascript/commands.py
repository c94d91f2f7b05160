"""Find the step of a project's test script that starts its runner, and fit it for our options."""

import re
from typing import Any

from miners.manifests import table
from miners.tree import Tree
from skillbench.workspace.environments.spec import RunnerName
from skillbench.workspace.javascript.packages import manifest_in
from skillbench.workspace.javascript.scripts import Step, first_command, steps_of

# What starts each tool in a shell command.
_START = r"(?<![\w.:=-])"
JEST = (
    rf"{_START}jest(\.js)?(\s|$)|\b(react-scripts|craco|react-app-rewired|tsdx|dts) test\b"
    r"|\bvue-cli-service test:unit\b"
)
VITEST = rf"{_START}vitest(\s|$)|node_modules/vitest/\S+\.m?js(\s|$)"
NODE_TEST = r"\b(node|tsx)\s(.*\s)?--test(?!\S)"
MOCHA = rf"{_START}(_|ts-)?mocha(\.js)?(\s|$)"
TAP = rf"{_START}(ava|tape?|qunit|jasmine)(\.js)?(\s|$)"
PATTERNS: dict[RunnerName, str] = {
    "vitest": VITEST,
    "jest": JEST,
    "node:test": NODE_TEST,
    "mocha": MOCHA,
    "tap": TAP,
}
_RUNS_TESTS = re.compile("|".join(PATTERNS.values()))
_TEST_SCRIPT = re.compile(
    r"(tests?|unit|jest|vitest|mocha)([:_-](unit|node|js|run|only|cov\w*|ci))?"
)
_NOT_A_TEST_RUN = re.compile(
    r"^\s*(npm|pnpm|yarn) run\b|vitest (\S+ )?(typecheck|bench)\b|--typecheck\.only\b"
)
# c8 only measures. nyc stays, since its settings may load a compiler.
_NEEDLESS = re.compile(r"\bc8 (?!-)|^(yarn )?run (-T|--top-level) ")
_VALUE = r"""(?:"[^"]*"|'[^']*'|[^\s"'])+"""
# These would slow a run, never end it, cut it short, rewrite snapshots or replace our report.
# Each goes with its values, which the tool would otherwise take for the names of test files.
_UNWANTED_OPTION = re.compile(
    rf"""\s(
      (--(experimental-test-)?coverage(\.enabled)? | --collect-?[cC]overage | --watch(-?[aA]ll)?
        | --ui | -u | --(test-)?update(-?[sS]napshots?)? | -o | --only-?[cC]hanged
      ) (=\S+ | \s+(true|false))?
    | --bail (=\S+ | \s+(\d+|true|false))?
    | (-R | --(test-)?reporter(-destination|-options?)? | --output-?[fF]ile(\.\w+)?
        | --changed-?[sS]ince | --(test-)?shard
      ) (=|\s+){_VALUE}
    | --reporters ((=|\s+)(?!-){_VALUE})+
    | --changed ((=|\s+)(?!-){_VALUE})?
    )(?!\S)""",
    re.VERBOSE,
)

_WORD = re.compile(_VALUE)
_TAKES_A_VALUE = re.compile(
    r"-[rCc]|--(import|require|(experimental-)?loader|conditions|env-file|disable-warning|config"
    r"|helper|timeout|match|jobs|concurrency"
    r"|test-(timeout|concurrency|isolation|shard|\w+-pattern|global-setup))"
)


def _test_scripts(manifest: dict[str, Any]) -> list[list[Step]]:
    names = filter(_TEST_SCRIPT.fullmatch, table(manifest, "scripts"))
    return [steps_of(manifest, name) for name in sorted(names, key=lambda n: (n != "test", n))]


def runner_step(manifest: dict[str, Any], pattern: str) -> Step | None:
    """The step of a test script that matches `pattern`. One for unit tests is preferred."""
    found = [
        step
        for steps in _test_scripts(manifest)
        for step in steps
        if re.search(pattern, first_command(step.text)) and not _NOT_A_TEST_RUN.search(step.text)
    ]
    return min(found, key=lambda step: not _TEST_SCRIPT.fullmatch(step.script), default=None)


def steps_before_tests(manifest: dict[str, Any]) -> list[Step]:
    """What the test script does first, such as compiling."""
    ours = runner_step(manifest, _RUNS_TESTS.pattern)
    steps = next((steps for steps in _test_scripts(manifest) if ours in steps), [])
    earlier = steps[: steps.index(ours)] if ours else []
    return [step for step in earlier if not _RUNS_TESTS.search(step.text)]


def other_steps(project: Tree) -> str:
    """The steps of `npm test`, but for the one that we run."""
    manifest = manifest_in(project, "")
    ours = runner_step(manifest, _RUNS_TESTS.pattern)
    steps = [step.command for step in steps_of(manifest, "test") if step != ours]
    return " && ".join(
        f"({_UNWANTED_OPTION.sub('', step) if _RUNS_TESTS.search(step) else step})"
        for step in steps
    )


def without_files(command: str, pattern: str) -> tuple[str, list[str]]:
    """`command` less the files that it gives to the tool that `pattern` finds, and those files."""
    found = re.search(pattern, command)
    start = found.end() if found else len(command)
    kept, files, last = [command[:start].rstrip()], list[str](), ""
    for word in _WORD.findall(command, start):
        is_file = not word.startswith("-") and not _TAKES_A_VALUE.fullmatch(last)
        (files if is_file and not word.isdigit() else kept).append(word)
        last = word
    return " ".join(kept), files


def for_our_options(step: Step) -> str:
    """The command in `step`, without the options that would get in the way of ours."""
    return _NEEDLESS.sub("", _UNWANTED_OPTION.sub("", first_command(step.text)))
