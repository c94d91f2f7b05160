"""The list of runners, and how one is chosen for a set of test files."""

import re
from collections.abc import Sequence

from miners.languages import Language, language_of, project_folder
from miners.tree import Tree
from skillbench.workspace.environments.spec import EnvironmentSpec, RunnerName
from skillbench.workspace.runners import cargo, go, junit, pytest
from skillbench.workspace.runners import javascript as js
from skillbench.workspace.runners.base import Runner, read_events

# A language's first runner is its default, except for JavaScript, where package.json decides.
RUNNERS: dict[RunnerName, Runner] = {
    "pytest": Runner(pytest.script, read_events, "python", r"\bpy\.?test(\s|$)"),
    "go": Runner(go.script, go.read, "go", r"\bgo test\b", go.other_steps),
    "cargo": Runner(cargo.script, cargo.read, "rust", r"\bcargo( \+\S+)? test\b"),
    "vitest": Runner(js.vitest_script, js.read_json, "javascript", js.VITEST, js.other_steps),
    "jest": Runner(js.jest_script, js.read_json, "javascript", js.JEST, js.other_steps),
    "node:test": Runner(js.node_script, read_events, "javascript", js.NODE_TEST, js.other_steps),
    "junit": Runner(junit.script, junit.read),
}


def projects_of(
    tree: Tree, files: Sequence[str], command: str | None
) -> list[tuple[EnvironmentSpec, list[str]]]:
    """Group test `files` by the project that can run them, the largest group first.

    `command` is the user's own way to run tests, if they gave one.
    """
    groups: dict[tuple[Language, str], list[str]] = {}
    for file in files:
        if file in tree:
            project = language_of(file), project_folder(file, tree) or ""
            groups.setdefault(project, []).append(file)
    found = []
    for (language, folder), members in sorted(groups.items(), key=lambda item: -len(item[1])):
        if command:
            spec = _from_command(command, language, folder)
        else:
            spec = _from_manifests(tree, language, folder, members)
        if spec:
            found.append((spec, members))
    return found


def _from_command(command: str, language: Language, folder: str) -> EnvironmentSpec | None:
    # Our options go at the end of `command`, so only its last step can start a known runner.
    last_step = re.split(r"&&|\|\||[;|\n]", command.strip())[-1]
    writes_junit = "junit" in command.lower()
    for name, runner in RUNNERS.items():
        if runner.pattern and re.search(runner.pattern, last_step) and not writes_junit:
            spec = EnvironmentSpec(
                language=language, runner=name, folder=folder, test_cmd=command.strip()
            )
            return spec if runner.language == language else None
    # Any other command runs from the repository's root, where the user would type it.
    return EnvironmentSpec(language=language, runner="junit", test_cmd=command)


def _from_manifests(
    tree: Tree, language: Language, folder: str, files: list[str]
) -> EnvironmentSpec | None:
    if language == "javascript":
        return js.detect(tree, folder, files)
    if language != "python" and project_folder(files[0], tree) is None:
        return None  # only Python's tests can run with no manifest
    for name, runner in RUNNERS.items():
        if runner.language == language:
            return EnvironmentSpec(language=language, runner=name, folder=folder)
    return None
