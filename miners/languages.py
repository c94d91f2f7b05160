"""Which language a test file is in, and which of a repository's projects it belongs to."""

import posixpath
import re
from typing import Literal

from miners.tree import Tree, parents

Language = Literal["python", "javascript", "go", "rust", "other"]

_SUFFIXES: dict[str, Language] = {".py": "python", ".go": "go", ".rs": "rust"}
_JAVASCRIPT = re.compile(r"\.[cm]?[jt]sx?")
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
    "other": [],
}
_TEST_FOLDER = re.compile(r"(^|/)(tests?|testing|__tests__|testdata|fixtures)(/|$)")


def language_of(path: str) -> Language:
    suffix = posixpath.splitext(path)[1]
    return "javascript" if _JAVASCRIPT.fullmatch(suffix) else _SUFFIXES.get(suffix, "other")


def project_folder(path: str, tree: Tree) -> str | None:
    """The nearest folder above `path` with a manifest for its language.

    The root folder is the empty string. A manifest in a test folder or inside a Python package is
    taken for a fixture, and passed over.
    """
    manifests = MANIFESTS[language_of(path)]
    for folder in [*reversed(parents(path)), ""]:
        if folder and (_TEST_FOLDER.search(folder) or f"{folder}/__init__.py" in tree):
            continue
        if any(posixpath.join(folder, name) in tree for name in manifests):
            return folder
    return None
