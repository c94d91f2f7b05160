"""The files that build a task's container and grade it there, for Harbor and SWE-bench."""

import io
import json
import logging
import os
import posixpath
import re
import tarfile
from dataclasses import dataclass
from pathlib import Path

from miners.layout import Role
from miners.tree import SYMLINK, Blob, Tree, overlay, subtree
from skillbench.config import TestSettings
from skillbench.lazy import lazy
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees
from skillbench.workspace.checkout import checked_out
from skillbench.workspace.python import django, installed, uv
from skillbench.workspace.python.installed import compiled_catalogs
from skillbench.workspace.python.packages import LocalPackages
from skillbench.workspace.python.project import PythonProject
from skillbench.workspace.runners.base import files_of
from skillbench.workspace.untracked import made_from

log = logging.getLogger(__name__)

WORKDIR = "/testbed"  # where SWE-bench expects it
VERIFIER = "_skillbench_verifier.py"

_SUPPORT = "/opt/skillbench"
# Files that can change how pytest runs. The verifier deletes them all, and restores the task's.
_PYTEST_FILES = {"conftest.py", "sitecustomize.py", "usercustomize.py", "pyproject.toml", "tox.ini"}
_PYTEST_FILES |= {"pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "setup.cfg"}
_LOCAL_SETTINGS = ["setup", "reset", "files", "env", "pass_env", "ports", "sockets", "read"]
_INSTALL = f"""\
COPY requirements.txt {_SUPPORT}/
RUN python -m pip install --no-cache-dir --no-deps -r {_SUPPORT}/requirements.txt"""
# pip can't be told which index each package is in, and would ask the public one for private names.
_INSTALL_FROM_SOURCES = f"""\
ADD packages.tar /opt/packages/
RUN python -m pip install --no-cache-dir uv && cd /opt/packages && \\
    uv pip install --system --no-cache --no-deps -r {" -r ".join(uv.INPUTS)}"""
_DOCKERFILE = """\
FROM python:{python}
{install}
ADD support.tar {support}/
ADD tree.tar {workdir}/
WORKDIR {workdir}
RUN git init -q && git add --all --force && \\
    git -c user.name=skillbench -c user.email=skillbench@localhost commit -qm Start
ENV PATH={support}/bin:$PATH
ENV PYTHONPATH={python_path}
ENV PYTHONHASHSEED=0
ENV SETUPTOOLS_SCM_PRETEND_VERSION={version}
"""


def why_no_container(task: MinedTask) -> str | None:
    spec = task.environment
    if spec.runner != "pytest":
        return "containers are written only for pytest"
    if not spec.requirements or not re.fullmatch(r"\d+\.\d+", spec.python or ""):
        return "mined in an environment of your own, which lists no dependencies"
    if spec.build or any(path.endswith(".po") for path in task.origin.source):
        return "the tests need the project's own build"
    return None


def warn_of_local_settings(settings: TestSettings) -> None:
    if names := [f"`tests.{name}`" for name in _LOCAL_SETTINGS if getattr(settings, name)]:
        log.warning("Containers lack %s. Add what the tests need to them.", ", ".join(names))


@dataclass(frozen=True)
class Container:
    task: MinedTask
    trees: Trees
    start: Tree  # what an agent finds there
    timeout: float  # for the tests

    def context(self) -> Tree:
        """A Dockerfile and its files. Trees go as archives, which keep links and modes."""
        spec, support = self.task.environment, dict[str, Blob]()
        for project, version in self._projects:
            support |= installed.metadata(project, version)
            support |= installed.scripts(project, Path("python"))
        roots = [root for project, _ in self._projects for root in project.roots]
        python_path = [posixpath.normpath(f"{WORKDIR}/{root}") for root in roots] + [_SUPPORT]
        pins = "".join(f"{pin}\n" for pin in spec.requirements)
        install, packages = _INSTALL, {"requirements.txt": Blob.of(pins.encode())}
        sources = self._local.sources.for_pins()
        if sources.settings or sources.options or sources.files:
            texts = uv.input_files(spec.requirements, sources)
            files = {**sources.files, **{name: Blob.of(x.encode()) for name, x in texts.items()}}
            install, packages = _INSTALL_FROM_SOURCES, {"packages.tar": Blob.of(as_tar(files))}
        dockerfile = _DOCKERFILE.format(
            install=install,
            python=spec.python,
            support=_SUPPORT,
            workdir=WORKDIR,
            python_path=_quoted(":".join(python_path)),
            version=_quoted(spec.project_version or "0"),
        )
        if spec.django:
            support |= django.plugin()
            variables = django.variables(spec.django, subtree(self.trees.after, spec.folder))
            dockerfile += "".join(f"ENV {name}={_quoted(x)}\n" for name, x in variables.items())
        return {
            "Dockerfile": Blob.of(dockerfile.encode()),
            **packages,
            "support.tar": Blob.of(as_tar(support)),
            "tree.tar": Blob.of(as_tar(checked_out(self._built(self.start)))),
        }

    def verifier(self, every_test_file: bool) -> Tree:
        """The program that grades `WORKDIR`, and its files.

        Before it runs the tests, it restores the files that the task adds to `start`, pytest's
        settings, and the tests' own files. `every_test_file` adds their helpers and data.
        """
        task, role = self.task, self.trees.layout.role
        tests = [*task.tests.fail_to_pass, *task.tests.pass_to_pass]
        start, graded = (checked_out(self._built(x)) for x in (self.start, self.trees.before))
        test_files = set(files_of(tests))

        def is_restored(path: str) -> bool:
            if path in self.trees.given:
                return True
            return path not in self.trees.fix and (
                graded[path] != start.get(path)
                or role(path) is Role.RUNNER
                or posixpath.basename(path) in _PYTEST_FILES
                or (role(path) is Role.TEST and (every_test_file or path in test_files))
            )

        restored = {path: blob for path, blob in graded.items() if is_restored(path)}
        request = {
            "tests": tests,
            "folder": task.environment.folder,
            "command": task.environment.test_cmd or "python -m pytest",
            "timeout": self.timeout,
            "config_files": sorted(_PYTEST_FILES),
            "remove": sorted(start.keys() - graded.keys() - self.trees.fix.keys()),
        }
        return {
            VERIFIER: Blob.of(Path(__file__).with_name("verifier.py").read_bytes()),
            "request.json": Blob.of(json.dumps(request, indent=1).encode()),
            "files.tar": Blob.of(as_tar(restored)),
        }

    @lazy
    def _local(self) -> LocalPackages:
        return LocalPackages.read(self.trees.after, self.task.environment.folder)

    @lazy
    def _projects(self) -> list[tuple[PythonProject, str]]:
        """Each of the repository's packages, and its version."""
        spec, projects = self.task.environment, self._local.projects
        return [(project, project.version or spec.project_version or "0") for project in projects]

    def _built(self, tree: Tree) -> dict[str, Blob]:
        """`tree`, with the files that installing the project would generate."""
        generated = {**made_from(self.task.environment.untracked, tree), **compiled_catalogs(tree)}
        for project, version in self._projects:
            generated |= installed.version_file(project, version)
        return dict(overlay(generated, tree))


def as_tar(tree: Tree) -> bytes:
    """The same tree always gives the same bytes."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, blob in sorted(tree.items()):
            entry, data = tarfile.TarInfo(path), blob.read()
            entry.mtime = 946684800  # a wheel can't be built from files older than 1980
            if blob.mode == SYMLINK:
                entry.type, entry.linkname = tarfile.SYMTYPE, os.fsdecode(data)
            else:
                entry.size, entry.mode = len(data), blob.mode & 0o777
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def _quoted(value: str) -> str:
    """A quoted value for a Dockerfile, which has no way to write a line end."""
    return '"' + re.sub(r'["$\\]', r"\\\g<0>", re.sub(r"[\r\n]", "?", value)) + '"'
