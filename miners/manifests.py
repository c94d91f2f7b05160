"""Forgiving readers for a tree's config files: an old commit's broken file counts as absent."""

import configparser
import json
import re
import tomllib
from typing import Any

from miners.tree import Tree


def toml_at(tree: Tree, path: str, *keys: str) -> dict[str, Any]:
    """The table under `keys` in a TOML file."""
    try:
        return table(tomllib.loads(tree[path].text()), *keys)
    except (KeyError, tomllib.TOMLDecodeError, RecursionError):
        return {}


def json_at(tree: Tree, path: str, *keys: str) -> dict[str, Any]:
    try:
        return table(json.loads(tree[path].text()), *keys)
    except (KeyError, ValueError, RecursionError):
        return {}


def ini_at(tree: Tree, path: str, section: str) -> dict[str, str]:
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
