"""Decide which project, language and runner a commit's tests belong to."""

import re
from collections.abc import Sequence

from miners.languages import Language, language_of, project_folder
from miners.manifests import json_at
from miners.tree import Tree, parents, subtree
from skillbench.workspace.environments.spec import EnvironmentSpec, RunnerName
from skillbench.workspace.runners import cargo, go, jest, junit, node_test, pytest, vitest
from skillbench.workspace.runners.base import Runner
from skillbench.workspace.runners.scripts import command_for

RUNNERS: dict[RunnerName, Runner] = {
    "pytest": pytest,
    "jest": jest,
    "vitest": vitest,
    "node:test": node_test,
    "go": go,
    "cargo": cargo,
    "junit": junit,
}
_JAVASCRIPT: dict[RunnerName, str] = {
    "vitest": vitest.PATTERN,
    "jest": jest.PATTERN,
    "node:test": node_test.PATTERN,
}
_COMMANDS: dict[RunnerName, tuple[Language, str]] = {
    "pytest": ("python", r"\bpy\.?test(\s|$)"),
    "go": ("go", go.PATTERN),
    "cargo": ("rust", cargo.PATTERN),
    **{name: ("javascript", pattern) for name, pattern in _JAVASCRIPT.items()},
}
_USUAL: dict[Language, RunnerName] = {"python": "pytest", "go": "go", "rust": "cargo"}
_MOCHA = "{} --reporter=xunit --reporter-option=output={{junit}} {{files}}"


def projects_of(
    tree: Tree, files: Sequence[str], command: str | None
) -> list[tuple[EnvironmentSpec, list[str]]]:
    """`files` by the project that can run them, the largest group first."""
    groups: dict[tuple[Language, str], list[str]] = {}
    for file in filter(tree.__contains__, files):
        groups.setdefault((language_of(file), project_folder(file, tree) or ""), []).append(file)
    found = []
    for (language, folder), members in sorted(groups.items(), key=lambda item: -len(item[1])):
        runner, test_cmd = _runner(tree, language, folder, members, command)
        if runner:
            # A command of the user's own starts where they would type it.
            folder = "" if command and runner == "junit" else folder
            spec = EnvironmentSpec(
                language=language, runner=runner, folder=folder, test_cmd=test_cmd
            )
            found.append((spec, members))
    return found


def _runner(
    tree: Tree, language: Language, folder: str, files: list[str], command: str | None
) -> tuple[RunnerName | None, str | None]:
    if command:
        # Our options go at its end, so the runner must be its last step, and not write XML.
        last = (
            ""
            if re.search(r"junit", command, re.I)
            else re.split(r"&&|\|\||[;|\n]", command.strip())[-1]
        )
        for name, (its_language, pattern) in _COMMANDS.items():
            if re.search(pattern, last):
                return (name if its_language == language else None), command.strip()
        return "junit", command
    if language != "javascript":
        has_manifest = language == "python" or project_folder(files[0], tree) is not None
        return (_USUAL.get(language) if has_manifest else None), None
    for home in [folder, *reversed(parents(folder)), ""]:
        project = subtree(tree, home)
        manifest = json_at(project, "package.json")
        packages = str([manifest.get("devDependencies"), manifest.get("dependencies")])
        scripted = (name for name, pattern in _JAVASCRIPT.items() if command_for(project, pattern))
        listed = (name for name in _JAVASCRIPT if f"'{name}'" in packages)
        if any(re.search(r"""["']node:test["']""", tree[file].text()) for file in files):
            return "node:test", None
        if runner := next(scripted, None) or next(listed, None):
            return runner, None
        if "'mocha'" in packages:
            return "junit", _MOCHA.format(command_for(project, r"\b_?mocha(\s|$)") or "mocha")
    return None, None
