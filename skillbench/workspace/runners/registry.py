"""The list of runners, and how one is chosen for a set of test files."""

import re
from collections.abc import Sequence

from miners.languages import Language, language_of, project_folder
from miners.tree import Tree
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.runners import cargo, go, javascript, junit, pytest
from skillbench.workspace.runners.base import Runner

# A language's first runner is its default, except for JavaScript, where package.json decides.
RUNNERS = {
    runner.name: runner
    for runner in [
        pytest.PYTEST,
        go.GO_TEST,
        cargo.CARGO_TEST,
        javascript.VITEST,
        javascript.JEST,
        javascript.NODE_TEST,
        junit.JUNIT,
    ]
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
    runner = _started_by(command)
    if runner is None:  # it runs from the repository's root, where the user would type it
        return EnvironmentSpec(language=language, runner="junit", test_cmd=command)
    if runner.language != language:
        return None
    return EnvironmentSpec(
        language=language, runner=runner.name, folder=folder, test_cmd=command.strip()
    )


def _started_by(command: str) -> Runner | None:
    """Our options go at the end of `command`, so only its last step can start a known runner."""
    if "junit" in command.lower():
        return None
    last_step = re.split(r"&&|\|\||[;|\n]", command.strip())[-1]
    for runner in RUNNERS.values():
        if runner.pattern and re.search(runner.pattern, last_step):
            return runner
    return None


def _from_manifests(
    tree: Tree, language: Language, folder: str, files: list[str]
) -> EnvironmentSpec | None:
    if language == "javascript":
        return javascript.detect(tree, folder, files)
    if language != "python" and project_folder(files[0], tree) is None:
        return None  # only Python's tests can run with no manifest
    for runner in RUNNERS.values():
        if runner.language == language:
            return EnvironmentSpec(language=language, runner=runner.name, folder=folder)
    return None
