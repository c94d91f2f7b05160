"""Which language a test file is in, and which of a repository's projects it belongs to."""

import posixpath
import re
from collections.abc import Iterable
from typing import Literal

from miners.tree import Tree, parents

Language = Literal["python", "javascript", "go", "rust", "ruby", "java", "other"]

_SUFFIXES: dict[str, Language] = {".py": "python", ".go": "go", ".rs": "rust", ".rb": "ruby"}
_SUFFIXES |= dict.fromkeys([".java", ".kt", ".groovy", ".scala"], "java")  # built alike
_JAVASCRIPT = re.compile(r"\.[cm]?[jt]sx?")
GRADLE_SETTINGS = ["settings.gradle", "settings.gradle.kts"]
MANIFESTS: dict[Language, list[str]] = {
    "python": [
        "pyproject.toml",
        "setup.py",
        "setup.cfg",
        "pytest.ini",
        "tox.ini",
        "requirements.txt",
        "Pipfile",
    ],
    "javascript": ["package.json"],
    "go": ["go.mod"],
    "rust": ["Cargo.toml"],
    "ruby": ["Gemfile", "gems.rb", "Rakefile", ".rspec"],
    "java": ["pom.xml", "build.gradle", "build.gradle.kts", *GRADLE_SETTINGS],
    "other": [],
}
_MAVEN_MODULE = re.compile(r"<(?:module|subproject)>\s*([^<\s]+?)(?:/pom\.xml)?\s*<")
_TEST_FOLDER = re.compile(r"(^|/)(tests?|testing|__tests__|testdata|fixtures)(/|$)")


def language_of(path: str) -> Language:
    suffix = posixpath.splitext(path)[1]
    return "javascript" if _JAVASCRIPT.fullmatch(suffix) else _SUFFIXES.get(suffix, "other")


def project_folder(path: str, tree: Tree) -> str | None:
    """The nearest folder above `path` with a manifest for its language.

    The root folder is the empty string. A manifest in a test folder or inside a Python package is
    taken for a fixture, and passed over. A module of a larger Java build belongs to that build.
    """
    language = language_of(path)
    folders = (
        folder
        for folder in [*reversed(parents(path)), ""]
        if not (folder and (_TEST_FOLDER.search(folder) or f"{folder}/__init__.py" in tree))
        if any(posixpath.join(folder, name) in tree for name in MANIFESTS[language])
    )
    nearest = next(folders, None)
    if nearest is None or language != "java":
        return nearest
    return _whole_build(nearest, folders, tree)


def _whole_build(module: str, above: Iterable[str], tree: Tree) -> str:
    """The root of the Maven or Gradle build that has `module`, which may need its siblings."""
    if posixpath.join(module, "pom.xml") not in tree:
        for folder in [module, *above]:
            if any(posixpath.join(folder, name) in tree for name in GRADLE_SETTINGS):
                return folder
        return module
    for folder in above:
        pom = tree.get(posixpath.join(folder, "pom.xml"))
        listed = _MAVEN_MODULE.findall(pom.text()) if pom else []
        if module in (posixpath.normpath(posixpath.join(folder, name)) for name in listed):
            module = folder
    return module
