"""The list of runners, and how one is chosen for a set of test files."""

import posixpath
import re
from collections.abc import Sequence
from functools import cache, partial

from miners.languages import MANIFESTS, Language, language_of, project_folder
from miners.tree import Tree, subtree
from skillbench.workspace.environments.spec import EnvironmentSpec, RunnerName
from skillbench.workspace.runners import cargo, go, java, junit, pytest, ruby
from skillbench.workspace.runners import javascript as js
from skillbench.workspace.runners.base import Runner, read_events

_USES_GIT = re.compile(r"""\bgit\W+(ls-files|describe|rev-parse)|git-commit-id|jgit|grgit""")

RUNNERS: dict[RunnerName, Runner] = {
    "pytest": Runner(pytest.script, read_events, "python", r"\bpy\.?test(\s|$)"),
    "go": Runner(go.script, go.read, "go", r"\bgo test\b", go.other_steps),
    "cargo": Runner(cargo.script, cargo.read, "rust", r"\bcargo( \+\S+)? test\b"),
    **js.RUNNERS,
    "rspec": Runner(ruby.rspec_script, ruby.read, "ruby", ruby.RSPEC),
    "minitest": Runner(ruby.minitest_script, ruby.read, "ruby", ruby.MINITEST),
    "maven": Runner(java.maven_script, java.read, "java", java.MAVEN),
    "gradle": Runner(java.gradle_script, java.read, "java", java.GRADLE),
    "junit": Runner(junit.script, junit.read),
}


def projects_of(
    tree: Tree, files: Sequence[str], command: str | None
) -> list[tuple[EnvironmentSpec, list[str]]]:
    """Group test `files` by the project that can run them, the largest group first.

    `command` is the user's own way to run tests, if they gave one.
    """
    groups: dict[tuple[Language, str, str], list[str]] = {}
    files_in = cache(partial(subtree, tree))
    for file in files:
        if file in tree:
            folder = project_folder(file, tree) or ""
            dialect = _dialect(file.removeprefix(f"{folder}/"), files_in(folder))
            groups.setdefault((language_of(file), folder, dialect), []).append(file)
    found: dict[tuple[str, str], tuple[EnvironmentSpec, list[str]]] = {}
    for (language, folder, dialect), members in groups.items():
        if command:
            spec = _from_command(command, language, folder)
        else:
            spec = _from_manifests(tree, language, folder, dialect, members)
        if spec and _build_asks_git(language, files_in(folder)):
            spec = spec.model_copy(update={"git": True})
        if spec:  # several packages of a workspace may share one
            found.setdefault((repr(spec), dialect), (spec, []))[1].extend(members)
    return sorted(found.values(), key=lambda group: -len(group[1]))


def _build_asks_git(language: Language, project: Tree) -> bool:
    """A gemspec or a Java build is code, which runs again before each run of tests."""
    if language not in ("ruby", "java"):
        return False
    files = (p for p in project if p in MANIFESTS[language] or re.fullmatch(r"[^/]*\.gemspec", p))
    return any(_USES_GIT.search(project[path].text()) for path in files if path != "Rakefile")


def _dialect(file: str, project: Tree) -> str:
    """What else the files of one run must have in common."""
    if language_of(file) == "ruby":
        return ruby.framework_of(file, project)
    if language_of(file) == "java":
        return java.build_tool(project) or ""
    return posixpath.splitext(file)[1] if language_of(file) == "other" else ""


def _from_command(command: str, language: Language, folder: str) -> EnvironmentSpec | None:
    # Our options go at the end of `command`, so only its last step can start a known runner.
    last_step = re.split(r"&&|\|\||[;|\n]", command.strip())[-1]
    signs, inside = ["junit"], command.strip()
    if language in ("ruby", "java"):
        inside = re.sub(rf"^cd (\./)?{re.escape(folder)}/? *&& *", "", inside)
        # The user has seen to the report, or the command must start at the root.
        signs.append(".xml" if language == "ruby" else "{files}")
        signs += [f"{folder}/", f" {folder} "] if folder else []
    writes_junit = any(sign.lower() in inside.lower() for sign in signs)
    for name, runner in RUNNERS.items():
        if runner.language in ("ruby", "java") and language != runner.language:
            continue  # Rake, Maven and Gradle run tests in any language
        if runner.pattern and re.search(runner.pattern, last_step) and not writes_junit:
            spec = EnvironmentSpec(language=language, runner=name, folder=folder, test_cmd=inside)
            return spec if runner.language == language else None
    # Any other command runs from the repository's root, where the user would type it.
    return EnvironmentSpec(language=language, runner="junit", test_cmd=command)


def _from_manifests(
    tree: Tree, language: Language, folder: str, dialect: str, files: list[str]
) -> EnvironmentSpec | None:
    if language == "javascript":
        return js.detect(tree, folder, files)
    if language not in ("python", "ruby") and project_folder(files[0], tree) is None:
        return None  # their tests can't run with no manifest
    for name, runner in RUNNERS.items():
        if runner.language == language and dialect in ("", name):
            return EnvironmentSpec(language=language, runner=name, folder=folder)
    return None
