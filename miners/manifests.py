"""Forgiving readers for a tree's config files: an old commit's broken file counts as absent."""

import configparser
import json
import re
import tomllib
from functools import lru_cache
from typing import Any

from miners.tree import Tree

MAX_KEPT = 32_000  # characters of a file whose parse is remembered


def toml_at(tree: Tree, path: str, *keys: str) -> dict[str, Any]:
    """The table under `keys` in a TOML file. It is shared, so leave it unchanged."""
    text = tree[path].text() if path in tree else ""
    return table((_kept_toml if len(text) <= MAX_KEPT else _toml)(text), *keys)


def _toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError):
        return {}


_kept_toml = lru_cache(maxsize=256)(_toml)  # most commits leave the manifests as they were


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
    text = tree[".gitmodules"].text() if ".gitmodules" in tree else ""
    found = re.findall(r'\[submodule "(.+)"\][^\[]*?^\s*path\s*=\s*"?([^"\r\n]+)', text, re.M)
    return {path.strip().rstrip("/"): name for name, path in found}
