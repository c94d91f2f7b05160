"""The calls that we make to uv, and the package indexes that it is pointed at."""

import configparser
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cache
from itertools import islice
from pathlib import Path
from urllib.parse import unquote, urljoin

import tomli_w
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from miners.tree import Blob
from skillbench.storage import cache_dir
from skillbench.workspace.environments.cache import SetupError, run_tool
from skillbench.workspace.environments.installer import Installer, paths_in, users_file
from skillbench.workspace.python.requirements import name_of
from skillbench.workspace.python.sources import BEST_MATCH, Sources
from skillbench.workspace.temporary import temporary_folder
from skillbench.workspace.trees import read_file, write_tree

MAX_EXEMPTIONS = 20  # packages with no upload date; with more, the index has no dates at all
SAMPLED_PAGES = 20  # of an index on disk; a whole mirror has too many to read

_PLAIN = ("--no-progress", "--color=never")
INPUTS = ("pyproject.toml", "requirements.txt")
_LOGINS = "uv/credentials/credentials.toml"


def installed_pythons() -> dict[str, Path]:
    """The newest final release of CPython for each minor version, such as `3.12`."""
    try:
        listed = json.loads(_uv("python", "list", "--only-installed", "--output-format=json"))
    except SetupError:
        return {}
    return {
        "{major}.{minor}".format(**found["version_parts"]): Path(found["path"])
        for found in reversed(listed)
        if (found["implementation"], found["variant"]) == ("cpython", "default")
        and re.fullmatch(r"[\d.]+", found["version"])
    }


@cache
def get_python(request: str) -> Path | None:
    """An installed Python, or failing that, a downloaded one. None if neither can be had."""
    find = ["python", "find", "--system", "--no-project", request]
    with suppress(SetupError):
        return Path(_uv(*find).strip())
    with suppress(SetupError):
        _uv("python", "install", "--no-bin", request)
        return Path(_uv(*find).strip())
    return None


@dataclass(frozen=True)
class Uv:
    """uv in the sandbox. Even to resolve, it may have to run a source package's build script."""

    installer: Installer
    python: Path
    python_folders: Sequence[Path]
    sources: Sources

    def resolve(
        self,
        requirements: Sequence[str],
        *,
        as_of: date | None,
        locked: Sequence[str],
        omit: Sequence[str],
    ) -> list[str]:
        """Exact versions: the `locked` ones, and otherwise the newest on the day `as_of`."""
        arguments = ["pip", "compile", *INPUTS, "--python", str(self.python), "--no-header"]
        arguments += ["--no-annotate", "--constraints=constraints.txt"]
        arguments += [f"--no-emit-package={name}" for name in omit]
        sources = replace(self.sources, constraints=[*self.sources.constraints, *locked])
        exempt: set[str] = set()
        while True:
            try:
                output = self._run([*arguments, *_cutoff(as_of, exempt)], requirements, sources)
                return [line for line in output.splitlines() if line and line[0] != "#"]
            except SetupError as error:
                blocking = _blocked_by_cutoff(error.output)
                if blocking <= exempt or len(exempt) > MAX_EXEMPTIONS:
                    raise
                exempt |= blocking

    def create_environment(self, folder: Path, pins: Sequence[str], as_of: date | None) -> None:
        _uv("venv", "--no-project", "--clear", "--python", str(self.python), str(folder))
        link, sources = os.readlink(folder / "bin/python"), self.sources.for_pins()
        # Compiled now, since the sandbox mounts it read-only and every test run would pay again.
        install = ["pip", "install", "--no-deps", "--compile-bytecode", "-p", str(folder)]
        install += [f"--requirements={name}" for name in INPUTS]
        try:
            self._run(install, pins, sources, [folder])
        except SetupError as error:
            if as_of is None or "Failed to build" not in error.output:
                raise
            # An old source package may build only with the back end of its day.
            self._run([*install, *_cutoff(as_of, set())], pins, sources, [folder])
        # The folders that it links to are opened to the tests.
        if (folder / "bin/python").resolve() != Path(link).resolve():
            raise SetupError("A package replaced the test environment's Python.")

    def _run(
        self,
        arguments: Sequence[str],
        requirements: Sequence[str],
        sources: Sources,
        write: Sequence[Path] = (),
    ) -> str:
        program, downloads = Path(find_uv_bin()), cache_dir() / "uv"
        pip = _from_pip()
        inputs = input_files(requirements, _with_pips_indexes(sources, pip))
        stated = " ".join(input_files(requirements, sources).values())
        stated = re.sub(r"(git\+file:\S+)@\S+", r"\1", stated)
        pips = [pip.get(key, "") for key in ("index-url", "extra-index-url", "find-links")]
        pips.append(os.environ.get("PIPENV_PYPI_MIRROR", ""))
        home = _settings_files([stated, *pips])
        own = [value for name, value in os.environ.items() if re.match("UV_.*(INDEX|LINKS)", name)]
        named = list(paths_in(" ".join([*own, *pips, *_variables(pip).values(), *home.values()])))
        users = [*named, *(store for path in named for store in _stores_of(path))]
        projects = filter(_holds_packages, paths_in(stated))
        with temporary_folder() as folder:
            files = {name: Blob.of(text.encode()) for name, text in inputs.items()}
            write_tree({**sources.files, **files}, folder)
            return self.installer.run(
                [str(program), *_PLAIN, *arguments],
                folder,
                # The cache is never the user's own, since a build script can write to it.
                env={"UV_CACHE_DIR": str(downloads), "UV_LINK_MODE": "copy"} | _variables(pip),
                home=home,
                read=[program, *self.python_folders, *users, *projects],
                write=[downloads, *write],
            )


def input_files(requirements: Sequence[str], sources: Sources) -> dict[str, str]:
    """A project that needs `requirements`. uv applies sources only to a pyproject.toml's own."""
    sourced = [
        item for item in requirements if name_of(item) in sources.settings.get("sources", ())
    ]
    project = {"name": "skillbench-tests", "version": "0", "dependencies": sourced}
    rest = [item for item in requirements if item not in sourced]
    return {
        "pyproject.toml": tomli_w.dumps({"project": project, "tool": {"uv": sources.settings}}),
        "requirements.txt": "\n".join([*sources.options, *rest]),
        "constraints.txt": "\n".join(sources.constraints),
    }


def _stores_of(index: Path) -> Iterator[Path]:
    """The folders beside an index on disk that its pages lead to, such as a mirror's `packages`."""
    for page in islice(index.glob("*/index.html"), SAMPLED_PAGES):
        for link in re.findall(r"""href=["']([^"'#]+)""", users_file(page))[:1]:
            target = next(paths_in(urljoin(page.as_uri(), link)), index)
            yield from [p for p in reversed(target.parents) if not index.is_relative_to(p)][:1]


def _holds_packages(path: Path) -> bool:
    """Whether a path that a repository names can be opened to its build scripts unasked."""
    if path.resolve().is_relative_to(Path.home().resolve()):
        return path.resolve().suffix == ".whl"
    signs = ("*.whl", "*.tar.gz", "*/*.whl", "*/*.tar.gz", "pyproject.toml", "setup.py")
    return path.suffix in (".whl", ".gz", ".zip") or any(any(path.glob(sign)) for sign in signs)


def _settings_files(in_use: Sequence[str]) -> dict[str, str]:
    """uv's settings, and the logins for the indexes in use, as files for a home folder."""
    settings = users_file(os.environ.get("UV_CONFIG_FILE"), _config_home() / "uv/uv.toml")
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    variables = (value for name, value in os.environ.items() if name.startswith("UV_"))
    indexes = " ".join([settings, users_file("/etc/uv/uv.toml"), *variables, *in_use])
    hosts = set(re.findall(r"://(?:[^/\s]*@)?([\w.-]+)", indexes))
    netrc = users_file(os.environ.get("NETRC"), Path.home() / ".netrc")
    logins = re.findall(r"(?s)\b(machine\s+(\S+).*?)(?=\s(?:machine|default)\s|\Z)", netrc)
    return {
        ".config/uv/uv.toml": settings,
        f".local/share/{_LOGINS}": users_file(data / _LOGINS),
        ".netrc": "".join(f"{login}\n" for login, host in logins if host in hosts),
    }


def _cutoff(as_of: date | None, exempt: set[str]) -> list[str]:
    if as_of is None:
        return []
    exemptions = (f"--exclude-newer-package={name}=false" for name in sorted(exempt))
    return [f"--exclude-newer={as_of + timedelta(1)}T00:00:00Z", *exemptions]


def _blocked_by_cutoff(complaint: str) -> set[str]:
    """The packages to exempt from the date: those with none, and setuptools if a build needs it."""
    files = re.findall(r"(\S+?)-\d\S* is missing an upload date", complaint.replace("`", ""))
    failure = re.sub(r"(?m)^warning:.*", "", complaint)
    named = set(map(canonicalize_name, re.findall(r"\w[\w.-]*\w", failure)))
    blamed: set[str] = set(named & set(map(canonicalize_name, files)))
    return blamed | ({"setuptools"} if "`setuptools>=40.8.0`" in failure else set())


def _uv(*arguments: str) -> str:
    """uv outside the sandbox, for work that involves no package."""
    folder = cache_dir()
    folder.mkdir(parents=True, exist_ok=True)
    env = {"UV_CACHE_DIR": str(folder / "uv-pythons")} | _variables(_from_pip())
    return run_tool([find_uv_bin(), *_PLAIN, *arguments], folder, env)


def _from_pip() -> dict[str, str]:
    """pip's settings, unless uv has an index of its own."""
    return {} if _uv_has_an_index() else _pip_settings()


def _with_pips_indexes(sources: Sources, pip: Mapping[str, str]) -> Sources:
    """They go last. In a variable, they would be asked before a project's private index."""
    indexes: list[dict[str, object]]
    indexes = [{"url": url} for url in _reachable(pip.get("extra-index-url", ""))]
    strategy = {"index-strategy": BEST_MATCH} if indexes and not sources.has_a_first_index else {}
    if "index-url" in pip and not sources.has_a_default_index:
        indexes.append({"url": pip["index-url"], "default": True})
    own = sources.settings.get("index", [])
    if mirror := os.environ.get("PIPENV_PYPI_MIRROR"):
        own = [index | {"url": mirror} if index.get("name") == "pypi" else index for index in own]
    indexes = [*own, *indexes]
    return replace(sources, settings=strategy | sources.settings | {"index": indexes})


def _variables(pip: Mapping[str, str]) -> dict[str, str]:
    variables = {
        "UV_FIND_LINKS": ",".join(_reachable(pip.get("find-links", ""))),
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
        "SSL_CERT_FILE": pip.get("cert", ""),
        "SSL_CLIENT_CERT": pip.get("client-cert", ""),
    }
    return {name: value for name, value in variables.items() if value and name not in os.environ}


def _uv_has_an_index() -> bool:
    if os.environ.keys() & {"UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL"}:
        return True
    files = [os.environ.get("UV_CONFIG_FILE"), _config_home() / "uv/uv.toml", "/etc/uv/uv.toml"]
    for file in filter(None, files):
        with suppress(OSError):
            text = Path(file).read_text(errors="replace")
            if re.search(r"(?m)^\s*(\[\[index|(extra-)?index(-url)?\s*=)", text):
                return True
    return False


def _pip_settings() -> dict[str, str]:
    """What pip's files and variables say. pip itself may not be installed, so we can't ask it."""
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    for file in _pip_files():
        with suppress(OSError, configparser.Error):
            parser.read_string(read_file(file).text())
    sections = filter(parser.has_section, ["global", "install"])
    found = [item for section in sections for item in parser.items(section)]
    for name, value in os.environ.items():
        if name.startswith("PIP_"):
            found.append((name.removeprefix("PIP_"), value))
    return {key.lower().replace("_", "-"): value.strip() for key, value in found if value}


def _pip_files() -> list[Path]:
    """In the order in which pip reads them, so that a later one wins."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    files = [*(Path(folder, "pip/pip.conf") for folder in shared), Path("/etc/pip.conf")]
    if not (chosen and Path(chosen).exists()):
        files += [Path.home() / ".pip/pip.conf", _config_home() / "pip/pip.conf"]
        files.append(Path.home() / "Library/Application Support/pip/pip.conf")
    files.append(Path(sys.prefix, "pip.conf"))
    return [*files, Path(chosen)] if chosen else files


def _reachable(places: str) -> list[str]:
    """Leave out folders that don't exist: pip ignores them, but uv would fail."""
    return [
        place
        for place in places.split()
        if place.startswith("http") or Path(unquote(place.removeprefix("file://"))).exists()
    ]


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
