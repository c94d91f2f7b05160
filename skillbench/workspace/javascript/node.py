"""Find a Node that is new enough for a project."""

import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from miners.manifests import table
from skillbench.workspace.environments.cache import SetupError, run_tool
from skillbench.workspace.host import Host
from skillbench.workspace.javascript.packages import Workspace

Version = tuple[int, ...]

# Where version managers keep theirs, in the home folder.
_KEPT = (
    ".nvm/versions/node/*/bin/node",
    ".volta/tools/image/node/*/bin/node",
    ".asdf/installs/nodejs/*/bin/node",
    ".nodenv/versions/*/bin/node",
    ".local/share/mise/installs/node/*/bin/node",
    ".local/share/fnm/node-versions/*/installation/bin/node",
    "Library/Application Support/fnm/node-versions/*/installation/bin/node",
)
_CONDAS = ("micromamba", "mamba", "conda")
_LOWER_BOUND = re.compile(r"(?<![<\d.])(?<!<=)(?<!< )(?<!<= )(?<!- )\d{1,9}(\.\d{1,9}){0,2}")


@dataclass(frozen=True)
class Node:
    program: Path
    version: Version
    warning: str = ""  # if it is older than the project asks for

    @classmethod
    def at(cls, program: str | Path) -> "Node":
        facts = run_tool(
            [str(program), "-p", "process.version + ' ' + process.execPath"], Path("/")
        )
        version, _, path = facts.strip().partition(" ")
        return cls(Path(path), oldest_allowed(version)[0])

    @property
    def folders(self) -> list[Path]:
        """What it needs to run."""
        return [self.program.parent, *self.program.parents[1].glob("lib")]


def oldest_allowed(versions: str) -> list[Version]:
    """The oldest version that each alternative in a range, such as `^20.19 || >=22`, allows."""
    bounds = (_LOWER_BOUND.search(part) for part in versions.split("||"))
    return [(*map(int, bound[0].split(".")), 0, 0)[:3] if bound else (0, 0, 0) for bound in bounds]


def is_too_old(version: Version, versions: str) -> bool:
    """A version that is too new for a range is let through, since it seldom does any harm."""
    bounds = oldest_allowed(versions)
    return version < min([bound for bound in bounds if bound[0] == version[0]] or bounds)


def wanted_by(workspace: Workspace) -> list[str]:
    """The ranges that a project gives. Of a version that it pins, only the major number counts."""
    manifest = workspace.manifest
    runtime = table(manifest, "devEngines", "runtime")
    pins = [workspace.text(".nvmrc"), workspace.text(".node-version")]
    pins += re.findall(r"(?m)^node(?:js)? +(\S+)", workspace.text(".tool-versions"))
    pins.append(str(table(manifest, "volta").get("node", "")))
    ranges = [f">={major}" for pin in pins for major in re.findall(r"^v?(\d+)", pin.strip())]
    ranges.append(table(manifest, "engines").get("node", ""))
    ranges.append(runtime.get("version", "") if runtime.get("name") == "node" else "")
    return [versions for versions in ranges if versions and isinstance(versions, str)]


def find(wanted: list[str], host: Host) -> Node:
    """The one on the PATH, unless it is too old and a newer one is installed or can be fetched."""
    return host.memo.get(("node", *wanted), lambda: _find(wanted, host))


def _find(wanted: list[str], host: Host) -> Node:
    def fitting(nodes: Iterable[Node]) -> list[Node]:
        return [n for n in nodes if not any(is_too_old(n.version, each) for each in wanted)]

    usual = Node.at("node")
    if fitting([usual]):
        return usual
    if found := fitting(_installed()):
        return min(found, key=lambda node: node.version)
    unmet = [each for each in wanted if is_too_old(usual.version, each)]
    major = max(usual.version[0], *(min(oldest_allowed(each))[0] for each in unmet))
    major += major % 2  # the odd ones are short-lived
    with suppress(SetupError):
        if conda := next(filter(None, map(shutil.which, _CONDAS)), None):
            return _fetch(conda, major, host)
    warning = (
        f"The project needs Node {unmet[0]}, and this is {'.'.join(map(str, usual.version))}. "
        f"Install a newer one with `nvm install {major}`, or as conda-forge's `nodejs={major}`."
    )
    return Node(usual.program, usual.version, warning)


def _installed() -> list[Node]:
    programs = [Path(folder, "node") for folder in os.get_exec_path() if os.path.isabs(folder)]
    programs += (program for pattern in _KEPT for program in Path.home().glob(pattern))
    nodes = []
    for program in {program.resolve() for program in programs if program.is_file()}:
        with suppress(SetupError, OSError):
            nodes.append(Node.at(program))
    return nodes


def _fetch(conda: str, major: int, host: Host) -> Node:
    def fill(folder: Path) -> None:
        create = [conda, "create", "--quiet", "--yes", "--prefix", str(folder / "node")]
        run_tool([*create, "--override-channels", "-c", "conda-forge", f"nodejs={major}"], folder)

    return Node.at(host.environments.folder(["node", major], fill) / "node/bin/node")
