"""Where packages come from. Settings reach uv as variables, and are never written down."""

import configparser
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from miners.manifests import tables, toml_at
from miners.tree import Blob, Tree


def project_indexes(tree: Tree) -> list[str]:
    """The indexes that a project names, as `url`, or as `name=url` so that uv finds its login."""

    def named() -> Iterator[str]:
        uv = toml_at(tree, "uv.toml") or toml_at(tree, "pyproject.toml", "tool", "uv")
        poetry = toml_at(tree, "pyproject.toml", "tool", "poetry")
        for index in [*tables(uv.get("index")), *tables(poetry.get("source"))]:
            name = re.sub(r"[^\w.-]", "-", str(index.get("name", "")))
            yield f"{name}={index.get('url')}".removeprefix("=")
        yield str(uv.get("index-url"))
        if "requirements.txt" in tree:
            text = tree["requirements.txt"].text()
            yield from re.findall(r"(?m)^(?:-i|--(?:extra-)?index-url)[ =]+(\S+)", text)

    return [index for index in named() if re.fullmatch(r"([\w.-]+=)?(https?|file)://\S+", index)]


def index_variables(indexes: Sequence[str]) -> dict[str, str]:
    """uv reads its own settings. pip's are translated, unless uv has been given an index."""
    pip = {} if _uv_has_an_index() else _pip_settings()
    extra = _reachable(pip.get("extra-index-url", ""))
    variables = {
        "UV_DEFAULT_INDEX": pip.get("index-url", ""),
        "UV_INDEX_STRATEGY": "unsafe-best-match" if extra else "",  # which is how pip picks
        "UV_FIND_LINKS": ",".join(_reachable(pip.get("find-links", ""))),
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
        "SSL_CERT_FILE": pip.get("cert", ""),
        "SSL_CLIENT_CERT": pip.get("client-cert", ""),
    }
    variables = {name: value for name, value in variables.items() if name not in os.environ}
    variables["UV_INDEX"] = " ".join([*os.environ.get("UV_INDEX", "").split(), *indexes, *extra])
    return {name: value for name, value in variables.items() if value}


def _uv_has_an_index() -> bool:
    if os.environ.keys() & {"UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL"}:
        return True
    files = [os.environ.get("UV_CONFIG_FILE"), _config_home() / "uv/uv.toml", "/etc/uv/uv.toml"]
    for file in filter(None, files):
        with suppress(OSError):
            if re.search(r"(?m)^\s*(\[\[index|(extra-)?index(-url)?\s*=)", _text(Path(file))):
                return True
    return False


def _pip_settings() -> dict[str, str]:
    """From pip's files, in its order of precedence, and then its variables."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    files = [*(Path(folder, "pip/pip.conf") for folder in shared), Path("/etc/pip.conf")]
    if not (chosen and Path(chosen).exists()):
        files += [Path.home() / ".pip/pip.conf", _config_home() / "pip/pip.conf"]
        files += [Path.home() / "Library/Application Support/pip/pip.conf"]
    files += [Path(sys.prefix, "pip.conf"), *([Path(chosen)] if chosen else [])]
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    for file in [] if chosen == os.devnull else files:
        with suppress(OSError, configparser.Error):
            parser.read_string(_text(file))
    found = [
        item for name in ("global", "install") if name in parser for item in parser.items(name)
    ]
    found += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {key.lower().replace("_", "-"): value.strip() for key, value in found if value}


def _reachable(places: str) -> list[str]:
    """pip passes over a folder that isn't there, and uv would stop."""
    return [
        place
        for place in places.split()
        if place.startswith("http") or Path(unquote(place.removeprefix("file://"))).exists()
    ]


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _text(path: Path) -> str:
    return Blob.of(path.read_bytes()).text()
