"""JavaScript's test runners, each started as the project's own test script starts it.

An id is a test's file, the titles of the groups around it and its own title, joined by `::`.
"""

import json
import operator
import os
import posixpath
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from miners.languages import language_of
from miners.layout import Layout
from miners.manifests import BrokenFile, lines, require_sound, table, tables, text_at
from miners.tree import Tree, upwards
from skillbench.text import parse_json
from skillbench.workspace import injected
from skillbench.workspace.environments.spec import EnvironmentSpec, RunnerName
from skillbench.workspace.javascript.commands import (
    JEST,
    MOCHA,
    NODE_TEST,
    PATTERNS,
    TAP,
    VITEST,
    for_our_options,
    other_steps,
    runner_step,
    without_files,
)
from skillbench.workspace.javascript.packages import dependencies, manifest_in, roots_above
from skillbench.workspace.javascript.scripts import exports
from skillbench.workspace.process import Finished
from skillbench.workspace.report import Report
from skillbench.workspace.runners import tap
from skillbench.workspace.runners.base import (
    MAX_TEXT,
    Invocation,
    Runner,
    has_started,
    read_events,
)

_TAP_TOOLS = ("ava", "tap", "tape", "qunit", "jasmine")
# The runner that a package stands for, as a dependency or in a test's imports.
_PACKAGES: dict[str, RunnerName] = {name: name for name in PATTERNS if name != "tap"}
_PACKAGES |= dict.fromkeys(_TAP_TOOLS, "tap")
_IMPORT = re.compile(r"""(?:from |require\()["'](node:test|vitest|ava|tape?)["']""")
_CONFIG = re.compile(r"(vitest|jest|ava)\.(config|workspace)\.\w+|\.mocharc\.\w+")


def detect(tree: Tree, folder: str, files: list[str]) -> EnvironmentSpec | None:
    """How to run `files`: by the nearest test script, or else by what they import or depend on.

    Tests start where that script does, which in a workspace may be the root.
    """
    places = upwards(folder)
    top = roots_above(tree, folder)[-1]
    manifests = {place: manifest_in(tree, place) for place in places if len(place) >= len(top)}
    imports = _imports(tree, files)
    # A runner that most of the files import is the only one that can run them.
    certain = [_PACKAGES[name] for name in imports[:1] if 2 * imports.count(name) >= len(files)]
    patterns = {name: PATTERNS[name] for name in certain or PATTERNS}
    for place, manifest in manifests.items():
        if step := runner_step(manifest, "|".join(patterns.values())):
            return _spec(next(n for n in patterns if re.search(patterns[n], step.text)), place)

    declared = [
        name for each in manifests.values() for name in _PACKAGES if name in dependencies(each)
    ]
    likely = [*certain, *(_PACKAGES[name] for name in (*declared, *imports))]
    if (
        not likely
    ):  # with a broken package.json any runner will do, since installing names the fault
        is_broken = any(_is_broken(tree, place) for place in manifests)
        return _spec("node:test", folder) if is_broken else None
    homes = {posixpath.dirname(p) for p in tree if _CONFIG.fullmatch(posixpath.basename(p))}
    configured = (place for place in manifests if place in homes or likely[0] in manifests[place])
    return _spec(likely[0], next(configured, folder))


def _imports(tree: Tree, files: Sequence[str]) -> list[str]:
    """The runners that `files` import, once for each file, the commonest first."""
    found = (_IMPORT.search(text_at(tree, file)) for file in files)
    counts = Counter(match[1] for match in found if match)
    return [name for name, count in counts.most_common() for _ in range(count)]


def _is_broken(tree: Tree, folder: str) -> bool:
    try:
        require_sound(tree, [posixpath.join(folder, "package.json")])
    except BrokenFile:
        return True
    return False


def _spec(runner: RunnerName, folder: str) -> EnvironmentSpec:
    return EnvironmentSpec(language="javascript", runner=runner, folder=folder)


def _command(run: Invocation, pattern: str, default: str) -> tuple[str, str]:
    """Shell code that sets the scene, and the command that our options go at the end of."""
    manifest = manifest_in(run.tree, "")
    if run.command or not (step := runner_step(manifest, pattern)):
        return exports(manifest, "test"), run.command or default
    scene = "".join(f"{each} || exit\n" for each in step.scene)
    return exports(manifest, step.script) + scene, for_our_options(step)


def jest_script(run: Invocation) -> str:
    scene, command = _command(run, JEST, "jest")
    options = ["--json", f"--outputFile={run.report_path}", "--ci", "--coverage=false", "--bail=0"]
    options += ["--watchman=false", "--passWithNoTests", "--forceExit"]
    if not re.search(r"\s(-i|-w|--runInBand|--maxWorkers)", command):
        options.append("--runInBand")
    # Jest takes regular expressions, not paths.
    patterns = (re.sub(r"[^\w/]", r"\\\g<0>", f"/{file}") + "$" for file in run.selection.files)
    return f"{scene}{command} {shlex.join([*options, *patterns])}"


def vitest_script(run: Invocation) -> str:
    scene, command = _command(run, VITEST, "vitest")
    options = ["--reporter=json", f"--outputFile={run.report_path}", "--no-coverage.enabled"]
    if "--run" not in command.split():
        options.append("--run")
    return f"{scene}{command} {shlex.join([*run.selection.files, *options])}"


def node_script(run: Invocation) -> str:
    scene, command = _command(run, NODE_TEST, "node --test")
    bare, named = without_files(command, NODE_TEST)
    files = [str(_folder(run) / file) for file in run.selection.files]
    # A script that names a folder which only a build makes runs compiled copies of the tests.
    tops = {re.split(r"/|$", posixpath.normpath(name.strip("\"'")))[0] for name in named}
    made = tops - {path.partition("/")[0] for path in run.tree}
    if not files or any(re.fullmatch(r"[\w.-]+", top) and top != "." for top in made):
        bare, files = command, []
    reporter = _inject(run, "node_reporter.mjs")
    options = [f"--test-reporter={reporter}", f"--test-reporter-destination={run.report_path}"]
    # Options go right after `--test`, since Node takes anything after a file for another file.
    with_options = f" --test {shlex.join(options)}"
    command = re.sub(r"\s--test(?!\S)", lambda _: with_options, bare, count=1)
    return f"{scene}{command} {shlex.join(files)}"


def mocha_script(run: Invocation) -> str:
    scene, command = _command(run, MOCHA, "mocha")
    folder, files = _folder(run), run.selection.files
    settings = {"report": str(run.report_path), "folder": str(folder), "files": files}
    run.add_file("mocha.json", json.dumps(settings).encode())
    command += f" --reporter {shlex.quote(_inject(run, 'mocha_reporter.cjs'))}"
    if not files:
        return scene + command
    # If the project's command loads none of these files, or can't load another, name them.
    report, named = shlex.quote(str(run.report_path)), shlex.join(str(folder / f) for f in files)
    return (
        f"{scene}{command}\nstatus=$?\ngrep -qsE '\"(start|skipped|uncollected)\"' {report} "
        f"&& exit $status\nrm -f {report}\n{command} {named}"
    )


def tap_script(run: Invocation) -> str:
    files = run.selection.files or _test_files(run.tree)
    known = {*_imports(run.tree, files), *dependencies(manifest_in(run.tree, ""))}
    scene, command = _command(run, TAP, next(filter(known.__contains__, _TAP_TOOLS), "node"))
    command, _ = without_files(command, TAP)
    tool = found[1] if (found := re.search(TAP, command)) else ""
    if tool == "ava" and not {"-t", "--tap"} & set(command.split()):
        command += " --tap"
    elif tool == "tap":
        command += " --reporter=tap"
    elif tool == "jasmine":
        command += f" --random=false --reporter={shlex.quote(_inject(run, 'jasmine_reporter.cjs'))}"
    return scene + tap.script(command, _folder(run), files, run)


def _folder(run: Invocation) -> Path:
    return run.scratch.inside / "tree" / run.folder


def _inject(run: Invocation, name: str) -> str:
    return str(run.add_file(name, injected.source(name)))


def _test_files(project: Tree) -> list[str]:
    return [path for path in Layout(project).test_modules if language_of(path) == "javascript"]


def read_by_source(run: Invocation, finished: Finished) -> Report:
    """Our reporters' events. A test that ran from a compiled copy is named after its source."""
    report = read_events(run, finished)
    if not report.loaded:  # Mocha loads the tests first, and stops at one that it can't load
        return Report(loaded=has_started(finished))
    ran = {name.partition("::")[0] for name in (*report.seen, *report.uncollected)}
    compiled = [file for file in ran if file and file not in run.tree]
    modules = _test_files(run.tree) if compiled else []
    sources = {file: _source_of(file, modules) for file in compiled}

    def renamed(name: str) -> str:
        file, separator, rest = name.partition("::")
        return sources.get(file, file) + separator + rest

    def selected(texts: dict[str, str]) -> dict[str, str]:
        files = run.selection.files
        named = {renamed(name): text for name, text in texts.items()}
        return {n: t for n, t in named.items() if not files or n.partition("::")[0] in ("", *files)}

    return replace(
        report,
        passed=set(selected(dict.fromkeys(report.passed, ""))),
        failed=selected(report.failed),
        skipped=selected(report.skipped),
        uncollected=selected(report.uncollected),
        interrupted=report.interrupted and renamed(report.interrupted),
    )


def _source_of(file: str, modules: list[str]) -> str:
    """The test file whose path ends most like that of `file`, if any has its name."""

    def likeness(path: str) -> int:
        ends = [posixpath.splitext(each)[0].split("/")[::-1] for each in (file, path)]
        return sum(1 for _ in takewhile(bool, map(operator.eq, *ends)))

    best = max(modules, key=likeness, default=file)
    return best if likeness(best) else file


def read_json(run: Invocation, finished: Finished) -> Report:
    """Jest's JSON report, whose form Vitest shares."""
    report = Report(loaded=has_started(finished))
    try:
        results = table(parse_json(run.report_text()))
    except ValueError:
        return report
    report.session = report.finished = True
    for result in tables(results.get("testResults")):
        file = os.path.relpath(str(result.get("name")), _folder(run))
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


RUNNERS: dict[RunnerName, Runner] = {
    "vitest": Runner(vitest_script, read_json, "javascript", VITEST, other_steps),
    "jest": Runner(jest_script, read_json, "javascript", JEST, other_steps),
    "node:test": Runner(node_script, read_by_source, "javascript", NODE_TEST, other_steps),
    "mocha": Runner(mocha_script, read_by_source, "javascript", MOCHA, other_steps),
    "tap": Runner(tap_script, tap.read, "javascript", TAP, other_steps),
}
