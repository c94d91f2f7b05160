"""Jest, Vitest and node:test, and how to tell from package.json which one a project uses.

An id is a test's file, the titles of the groups around it and its own title, joined by `::`.
"""

import os
import re
import shlex
from collections.abc import Iterator
from typing import Any

from miners.manifests import json_at, lines, table, tables
from miners.tree import Tree, parents, subtree
from skillbench.text import parse_json
from skillbench.workspace import injected
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.process import Finished
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import MAX_TEXT, Invocation, has_started

MAX_SCRIPT_DEPTH = 3  # of package.json scripts that call one another

# What starts each tool in a shell command.
JEST = r"\bjest(\.js)?(\s|$)|\breact-scripts test\b"
VITEST = r"\bvitest(\s|$)"
NODE_TEST = r"\b(node|tsx)\s(.*\s)?--test(?!\S)"
_MOCHA = r"\b_?mocha(\s|$)"

_TEST_SCRIPT = re.compile(
    r"(tests?|unit|jest|vitest|mocha)([:_-](unit|node|js|run|only|cov\w*|ci))?"
)
_NOT_A_TEST_RUN = re.compile(r"^\s*(npm|pnpm|yarn) run\b|vitest (\S+ )?(typecheck|bench)\b")
_CALLS_A_SCRIPT = re.compile(r"(?:npm|pnpm|yarn)(?: run)? (\S+)")
_COVERAGE_TOOL = re.compile(r"\b(c8|nyc) (?!-)")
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

_NODE_REPORTER = "node_reporter.mjs"
_LAST_ARGUMENT = re.compile(r"(\S+)\s+[^-\s]\S*$")  # its group is the word before that argument
_TAKES_A_VALUE = re.compile(
    r"-[rC]|--(import|require|(experimental-)?loader|conditions|env-file|disable-warning"
    r"|test-(timeout|concurrency|isolation|shard|\w+-pattern|global-setup))"
)


def detect(tree: Tree, folder: str, files: list[str]) -> EnvironmentSpec | None:
    """How to run `files`, from their imports or else the nearest package.json that says."""
    spec = EnvironmentSpec(language="javascript", runner="node:test", folder=folder)
    if any(re.search(r"""["']node:test["']""", tree[file].text()) for file in files):
        return spec
    candidates = {"vitest": VITEST, "jest": JEST, "node:test": NODE_TEST}
    for above in [folder, *reversed(parents(folder)), ""]:
        project = subtree(tree, above)
        manifest = json_at(project, "package.json")
        packages = table(manifest, "devDependencies") | table(manifest, "dependencies")
        in_scripts = [name for name, pattern in candidates.items() if _scripted(project, pattern)]
        in_packages = [name for name in candidates if name in packages]
        if names := in_scripts or in_packages:
            return spec.model_copy(update={"runner": names[0]})
        if "mocha" in packages:
            command = _scripted(project, _MOCHA) or "mocha"
            command += " --reporter=xunit --reporter-option=output={junit} {files}"
            return spec.model_copy(update={"runner": "junit", "test_cmd": command})
    return None


def _scripted(project: Tree, pattern: str) -> str | None:
    """The step of a package.json test script that matches `pattern`, with its own options."""
    scripts = json_at(project, "package.json", "scripts")
    names = filter(_TEST_SCRIPT.fullmatch, scripts)
    for name in sorted(names, key=lambda name: (name != "test", name)):
        for step in re.split(r"&&|\|\||;", str(scripts[name])):
            if re.search(pattern, step) and not _NOT_A_TEST_RUN.search(step):
                return _UNWANTED_OPTION.sub("", _COVERAGE_TOOL.sub("", step)).strip()
    return None


def other_steps(project: Tree) -> str:
    """The steps of `npm test`, but for the first that runs tests, which is the one that we run."""
    steps = list(_steps(json_at(project, "package.json", "scripts"), "test", MAX_SCRIPT_DEPTH))
    runs_tests = re.compile("|".join([JEST, VITEST, NODE_TEST, _MOCHA])).search
    for ours in list(filter(runs_tests, steps))[:1]:
        steps.remove(ours)
    return " && ".join(_UNWANTED_OPTION.sub("", s) if runs_tests(s) else s for s in steps)


def _steps(scripts: dict[str, Any], name: str, depth: int) -> Iterator[str]:
    for script in (f"pre{name}", name, f"post{name}"):
        for step in filter(None, map(str.strip, str(scripts.get(script, "")).split("&&"))):
            called = _CALLS_A_SCRIPT.fullmatch(step)
            if not (called and called[1] in scripts):
                yield step
            elif depth:
                yield from _steps(scripts, called[1], depth - 1)


def jest_script(run: Invocation) -> str:
    command = run.command or _scripted(run.tree, JEST) or "jest"
    options = ["--json", f"--outputFile={run.report_path}", "--ci", "--coverage=false", "--bail=0"]
    options += ["--watchman=false", "--passWithNoTests", "--forceExit"]
    if not re.search(r"\s(-i|-w|--runInBand|--maxWorkers)", command):
        options.append("--runInBand")
    # Jest takes regular expressions, not paths.
    patterns = (re.sub(r"[^\w/]", r"\\\g<0>", f"/{file}") + "$" for file in run.selection.files)
    return f"{command} {shlex.join([*options, *patterns])}"


def vitest_script(run: Invocation) -> str:
    command = run.command or _scripted(run.tree, VITEST) or "vitest"
    options = ["--reporter=json", f"--outputFile={run.report_path}", "--coverage.enabled=false"]
    if "--run" not in command.split():
        options.append("--run")
    return f"{command} {shlex.join([*run.selection.files, *options])}"


def node_script(run: Invocation) -> str:
    command = run.command or _scripted(run.tree, NODE_TEST) or "node --test"
    if run.selection.files:
        command = _without_files(command)
    reporter = run.add_file(_NODE_REPORTER, injected.source(_NODE_REPORTER))
    options = [f"--test-reporter={reporter}", f"--test-reporter-destination={run.report_path}"]
    # Options go right after `--test`, since Node takes anything after a file for another file.
    with_options = f" --test {shlex.join(options)}"
    command = re.sub(r"\s--test(?!\S)", lambda _: with_options, command, count=1)
    return f"{command} {shlex.join(f'./{file}' for file in run.selection.files)}"


def _without_files(command: str) -> str:
    """A node command, less the files at its end."""
    while True:
        last = _LAST_ARGUMENT.search(command)
        if last is None or _TAKES_A_VALUE.fullmatch(last[1]):
            return command
        command = command[: last.end(1)]


def read_json(run: Invocation, finished: Finished) -> Report:
    """Jest's JSON report, whose form Vitest shares."""
    report = Report(loaded=has_started(finished))
    try:
        results = table(parse_json(run.report_text()))
    except ValueError:
        return report
    report.session = report.finished = True
    for result in tables(results.get("testResults")):
        file = os.path.relpath(str(result.get("name")), run.scratch.inside / "tree" / run.folder)
        if not run.selection.files or file in run.selection.files:
            _read_file(file, result, report)
    return report


def _read_file(file: str, result: dict[str, Any], report: Report) -> None:
    tests = tables(result.get("assertionResults"))
    # A file can fail as a whole: on import, or in a hook around its tests.
    if result.get("status") == "failed" and all(test.get("status") != "failed" for test in tests):
        report.uncollected[file] = str(result.get("message"))[:MAX_TEXT]
    for test in tests:
        name = "::".join([file, *lines(test.get("ancestorTitles")), str(test.get("title"))])
        if test.get("status") == "failed" or file in report.uncollected:
            text = report.uncollected.get(file) or "\n".join(lines(test.get("failureMessages")))
            report.failed[name] = text[:MAX_TEXT]
        elif test.get("status") == "passed":
            report.passed.add(name)
        else:
            report.skipped[name] = ""
