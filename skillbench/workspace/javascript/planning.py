"""Find out which build a project's tests need, by trying the likely ones from the least up."""

import posixpath
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace

from miners.languages import project_folder
from miners.layout import Layout
from miners.manifests import table
from miners.tree import Tree
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.environments.javascript import JavaScriptEnvironment
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.host import Host
from skillbench.workspace.javascript.commands import steps_before_tests
from skillbench.workspace.javascript.managers import manager_of
from skillbench.workspace.javascript.packages import (
    Workspace,
    dependencies,
    manifest_in,
    roots_above,
)
from skillbench.workspace.javascript.scripts import steps_of
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import Selection
from skillbench.workspace.testbed import Testbed

_MISSING_FILE = re.compile(
    r"Cannot find (module|package)|(Failed to|Could not) (load|resolve|locate)|_NOT_FOUND|ENOENT"
)
# Commands that make nothing for tests, or that were run with the installation. Each is known by
# its program alone: running one needlessly costs time, but skipping a build gives wrong verdicts.
_BUILDS_NOTHING = re.compile(
    r"((\w+=\S*|cross-env|npx|pnpm|yarn|exec) +)*([\w./-]*/)?"
    r"((eslint|tslint|oxlint|stylelint|prettier|oxfmt|xo|standard|biome|tsd|husky|simple-git-hooks"
    r"|lefthook|patch-package|only-allow|playwright install|docker|docker-compose)( [^|&]*)?"
    r"|tsc( [^|&]*)? --noEmit( -[^|&]*)?)"
)
_OUTPUT = re.compile(r"(\./)?(dist|build|out|lib|esm|cjs)/")


def with_best_build(
    draft: EnvironmentSpec,
    tree: Tree,
    selection: Selection,
    host: Host,
    attempt: Callable[[EnvironmentSpec, Selection], tuple[Testbed, Report]],
) -> tuple[Testbed, Report]:
    """The testbed in which the most of `selection` passes, and the report of that run."""
    workspace = Workspace.at(tree, roots_above(tree, draft.folder)[0])
    siblings = _siblings(workspace, draft.folder)
    builds = [""] if host.settings.setup else _builds(workspace, draft, siblings)
    # The whole suite checks each edit for breakage, so its needs count as well as the selection's.
    files = (*selection.files, *_witnesses(workspace, draft.folder, siblings))
    wide = replace(selection, files=tuple(dict.fromkeys(files))) if selection.files else selection
    first = wide if len(builds) > 1 else selection

    tried, fault = [], None
    for build in builds:
        spec = draft.model_copy(update={"build": build or False})
        testbed, report = attempt(spec, first)
        fault = _failed_build(testbed, tree) if _may_lack_a_build(report) else None
        if fault and "not a git repository" in fault.output:
            testbed, report = attempt(spec.model_copy(update={"git": True}), first)
        tried.append((testbed, report))
        if not _may_lack_a_build(report):
            fault = None
            break
    testbed, report = max(tried, key=lambda run: (len(run[1].passed), len(run[1].seen)))
    if first != selection:
        report = testbed.test(tree, selection)
    if not report.passed and not report.limit:
        _name_deeper_cause(testbed, report, fault)
    return testbed, report


def _may_lack_a_build(report: Report) -> bool:
    is_missing = not report.seen or _MISSING_FILE.search(report.all_complaints())
    return bool(is_missing) and not report.limit


def _failed_build(testbed: Testbed, tree: Tree) -> Report | None:
    if not testbed.spec.build:
        return None
    tree = testbed.host.with_files(tree)
    with testbed.prepared(tree) as scratch:
        built = testbed.build(tree, scratch)
    if not (built and (built.exit_code or built.limit)):
        return None
    return Report(output=testbed.host.redactor.redact(built.output), limit=built.limit)


def _name_deeper_cause(testbed: Testbed, report: Report, build: Report | None) -> None:
    """Raise if Node is too old, or if the tests lack files because the `build` failed."""
    environment = testbed.environment
    warning = environment.node.warning if isinstance(environment, JavaScriptEnvironment) else ""
    if build and _MISSING_FILE.search(report.all_complaints()):
        advice = warning or "Give a command that builds what the tests need as `tests.setup`."
        raise SetupError(f"The project's own build fails: {build.complaint()}. {advice}")
    if warning:
        raise SetupError(f"{warning} With this one: {report.complaint()}")


def _builds(workspace: Workspace, spec: EnvironmentSpec, siblings: list[str]) -> list[str]:
    """Commands to run in the project's folder, one to a line."""
    tree, manager = workspace.tree, manager_of(workspace).name

    def within(folder: str, command: str) -> str:
        way = posixpath.relpath(f"/{folder}", f"/{spec.folder}")
        return command if way == "." else f"cd {shlex.quote(way)} && {command}"

    def builds_of(*folders: str) -> list[str]:
        scripts = {folder: table(manifest_in(tree, folder), "scripts") for folder in folders}
        named = {f: [name for name in ("build", "compile") if name in scripts[f]] for f in folders}
        return [within(f, f"{manager} run {names[0]}") for f, names in named.items() if names]

    own = [] if spec.test_cmd else steps_before_tests(manifest_in(tree, spec.folder))
    before = [step.command for step in own if not _BUILDS_NOTHING.fullmatch(step.text)]
    installing = [
        within(folder, step.command)
        for folder in dict.fromkeys([workspace.root, *siblings, spec.folder])
        for name in ("postinstall", "prepare")
        for step in steps_of(manifest_in(tree, folder), name)
        if not _BUILDS_NOTHING.fullmatch(step.text)
    ]
    parts = [*installing, *builds_of(*siblings)]
    ways = [[], installing, parts, [*parts, *builds_of(spec.folder)]]
    ways.append([*installing, *builds_of(workspace.root)])
    if any(_has_committed_output(workspace, folder) for folder in siblings):
        ways.insert(0, parts)  # or tests would pass on that, and never see an edit to the source
    return list(dict.fromkeys("\n".join([*way, *before]) for way in ways))


def _siblings(workspace: Workspace, folder: str) -> list[str]:
    """The packages that those in `folder` depend on, each after those that it depends on."""
    folders, found, seen = workspace.folders, [], set()

    def visit(package: str) -> None:
        for name in dependencies(workspace.packages[package]):
            if name in folders and name not in seen:
                seen.add(name)
                visit(folders[name])
                found.append(folders[name])

    for package in workspace.packages:
        if _holds(folder, package):
            visit(package)
    return [package for package in found if package not in (workspace.root, folder)]


def _witnesses(workspace: Workspace, folder: str, siblings: list[str]) -> list[str]:
    """The project's shortest test file that imports a sibling which seems not to be built."""
    tree = workspace.tree
    unbuilt = [
        name
        for name, package in workspace.folders.items()
        if package in siblings
        if any(path not in tree for path in _outputs(workspace, package))
    ]
    if not unbuilt:
        return []
    imports = re.compile(rf"""(from |require\()["']({"|".join(map(re.escape, unbuilt))})["'/]""")
    tests = {
        path: tree[path].text()
        for path in Layout(tree).test_modules
        if _holds(folder, path) and project_folder(path, tree) in workspace.packages
    }
    found = (path for path, text in tests.items() if imports.search(text))
    return sorted(found, key=lambda path: len(tests[path]))[:1]


def _has_committed_output(workspace: Workspace, folder: str) -> bool:
    has_source = any(path.startswith(f"{folder}/src/") for path in workspace.tree)
    return has_source and any(path in workspace.tree for path in _outputs(workspace, folder))


def _outputs(workspace: Workspace, folder: str) -> Iterator[str]:
    """The files that a package is imported from, if they lie where builds put theirs."""
    waiting = [workspace.packages[folder].get(key) for key in ("main", "exports")]
    for value in waiting:
        if isinstance(value, dict):
            waiting += value.values()
        elif isinstance(value, str) and _OUTPUT.match(value):
            yield posixpath.normpath(posixpath.join(folder, value))


def _holds(folder: str, path: str) -> bool:
    return not folder or f"{path}/".startswith(f"{folder}/")
