"""Read a tree's config files.

The readers take a broken file for an empty one, since any fixture may be broken on purpose. So
whoever installs from a file calls `require_sound` on it first.
"""

import configparser
import json
import os
import re
from collections import deque
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import tomli  # reads TOML 1.1 as uv does, which the standard library doesn't
import yaml

from miners.git import Git, GitError
from miners.tree import Tree

MAX_CACHED = 32_000  # characters; a longer file, such as a lock, is parsed each time
MAX_KEY_PARTS = 32  # the parser's time and memory grow with the square of a dotted key's length

_STRING_OR_COMMENT = re.compile(
    r'''"""(?:[^"\\]++|\\.|"(?!""))*+"{0,5}|"(?:[^"\\\n]++|\\.)*+"?'''
    r"""|'''(?:[^']++|'(?!''))*+'{0,5}|'[^'\n]*+'?|#[^\n]*+""",
    re.DOTALL,
)
_LONG_KEY = re.compile(rf"(?:\.[^.,=\n]*+){{{MAX_KEY_PARTS}}}")


class BrokenFile(ValueError):
    """A manifest or a lock file can't be read. The message names it, and says why."""


def require_sound(tree: Tree, paths: Iterable[str], form: str = "") -> None:
    """Raise `BrokenFile` if one of `paths` is in `tree` and is not valid JSON, YAML or TOML.

    `form` is `json`, `yaml` or `toml`, for a file whose name doesn't tell.
    """
    for path in filter(tree.__contains__, paths):
        text, name = tree[path].text(), f".{form}" if form else path
        try:
            if name.endswith((".yaml", ".yml")):
                # Only its syntax is checked, with no recursion, and in C, since locks are long.
                deque(yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)), maxlen=0)
            elif not name.endswith((".json", "Pipfile.lock")):
                parse_toml(text)
            elif not isinstance(json.loads(text), dict):
                raise ValueError("it should hold an object")
        except (ValueError, RecursionError, yaml.YAMLError) as error:
            raise BrokenFile(f"{path} is broken: {' '.join(str(error).split())[:200]}.") from error


def parse_toml(text: str) -> dict[str, Any]:
    """For TOML that we did not write. Any fault, or a limit passed, is a `ValueError`."""
    if _LONG_KEY.search(_STRING_OR_COMMENT.sub("", text)):
        raise ValueError(f"a key has more than {MAX_KEY_PARTS} dotted parts")
    try:
        return tomli.loads(text)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


def text_at(tree: Tree, path: str) -> str:
    return tree[path].text() if path in tree else ""


def toml_at(tree: Tree, path: str, *keys: str) -> dict[str, Any]:
    """The table under `keys` in a TOML file. It is cached, so don't change it."""
    text = text_at(tree, path)
    parse = _cached_toml if len(text) <= MAX_CACHED else _toml
    return table(parse(text), *keys)


def _toml(text: str) -> dict[str, Any]:
    try:
        return parse_toml(text)
    except ValueError:
        return {}


_cached_toml = lru_cache(maxsize=256)(_toml)  # most commits leave the manifests as they were


def json_at(tree: Tree, path: str, *keys: str) -> dict[str, Any]:
    try:
        return table(json.loads(tree[path].text()), *keys)
    except (KeyError, ValueError, RecursionError):
        return {}


def ini_at(tree: Tree, path: str, section: str) -> dict[str, str]:
    if path not in tree:
        return {}
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(tree[path].text())
        return dict(parser[section])
    except (KeyError, configparser.Error):
        return {}


def table(data: object, *keys: str) -> dict[str, Any]:
    """The table under `keys`, or an empty one if anything else is there."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def tables(value: object) -> list[dict[str, Any]]:
    return list(map(table, value)) if isinstance(value, list) else []


def lines(value: object) -> list[str]:
    """The strings of a setting, written as a list or one to a line."""
    items = value.splitlines() if isinstance(value, str) else value
    if not isinstance(items, list | tuple):
        return []
    return [item.strip() for item in items if isinstance(item, str) and item.strip()]


def pytest_settings(tree: Tree) -> dict[str, Any]:
    """The settings in the first file that pytest would read."""
    return (
        toml_at(tree, "pytest.toml", "pytest")
        or toml_at(tree, ".pytest.toml", "pytest")
        or ini_at(tree, "pytest.ini", "pytest")
        or ini_at(tree, ".pytest.ini", "pytest")
        or toml_at(tree, "pyproject.toml", "tool", "pytest", "ini_options")
        or toml_at(tree, "pyproject.toml", "tool", "pytest")
        or ini_at(tree, "tox.ini", "pytest")
        or ini_at(tree, "setup.cfg", "tool:pytest")
    )


def submodules(tree: Tree) -> dict[str, str]:
    """Each submodule's name, by its path."""
    return _parse_gitmodules(tree[".gitmodules"].read()) if ".gitmodules" in tree else {}


@lru_cache(maxsize=32)
def _parse_gitmodules(data: bytes) -> dict[str, str]:
    """Git is given the contents, and not a blob's id, since a tree may be in no repository."""
    query = ["config", "--file=-", "--null", "--get-regexp", r"^submodule\..+\.path$"]
    try:
        entries = Git(Path("/")).line(*query, stdin=os.fsdecode(data)).split("\0")
    except GitError:
        return {}
    names = {}
    for entry in entries:
        key, _, path = entry.partition("\n")
        if path:
            names[path.rstrip("/")] = key.removeprefix("submodule.").removesuffix(".path")
    return names
