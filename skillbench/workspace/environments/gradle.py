"""A Gradle project's dependencies and plugins, fetched once by Gradle."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from miners.tree import Tree, subtree
from skillbench.workspace import injected
from skillbench.workspace.environments.base import BUILD, BuildStep
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.environments.installer import paths_in, users_file
from skillbench.workspace.environments.java import (
    SYSTEM_REPOSITORY,
    BuildToolEnvironment,
    copy_downloads,
)
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.host import Host
from skillbench.workspace.runners.base import plain_file
from skillbench.workspace.runners.java import (
    GRADLE_OPTIONS,
    GRADLE_SCRIPT,
    GRADLE_TASK,
    gradle_request,
)
from skillbench.workspace.sandbox import Scratch
from skillbench.workspace.temporary import temporary_folder

_REPOSITORIES = "gradle_repositories.gradle"
_TOKEN_IN_PATH = re.compile(
    r"(?a)https?://([^/\s]+)\S*?/(?=\w*\d)(?=\w*[A-Z])(?=\w*[a-z])([^\W_]{16,})(?![^/\s])"
)
# These outrank the project's own. A cache of results could hold one from another tree.
_PROPERTIES = """
org.gradle.daemon=false
org.gradle.caching=false
org.gradle.configuration-cache=false
org.gradle.unsafe.isolated-projects=false
org.gradle.configureondemand=false
org.gradle.vfs.watch=false
org.gradle.welcome=never
kotlin.compiler.execution.strategy=in-process
"""
_FETCH = """
export GRADLE_USER_HOME=~/.gradle SKILLBENCH_REQUEST=~/request.json
mkdir -p "$1/caches" && ln -s "$1/caches" ~/.gradle/caches && shift
exec gradle --init-script ~/tests.gradle "$@"
"""
# This compiles the build's scripts, which takes most of a small build's time, and no source.
_WARM_UP = f'gradle --quiet help && cp -R ~/.gradle/caches "$HOME/../{BUILD}/" || true'


class GradleEnvironment(BuildToolEnvironment):
    title, program, home = "Gradle", "gradle", ".gradle"
    wrapper = "gradle/wrapper/gradle-wrapper.properties"
    mirror_advice = "A mirror goes in ~/.gradle/init.gradle, and a proxy in gradle.properties there"

    def __init__(self, spec: EnvironmentSpec, tree: Tree, host: Host) -> None:
        super().__init__(spec, tree, host)
        self._cache = self._folder if (self._folder / "modules-2").exists() else self._users_cache()
        # Gradle caches nothing from a repository that is a folder, so tests need the folder.
        used = {path.resolve() for path in paths_in(self._record().read_text())}
        named = (path for text in self._settings.values() for path in paths_in(text))
        folders = [path for path in named if path.resolve() in used]
        self.read = [*self.read, *filter(Path.is_dir, [self._cache / "modules-2", *folders])]
        if self._cache != self._folder:  # a release of the project could hold the true fix
            self.hidden = own_releases(subtree(tree, spec.folder), self._cache)
        self.build_step = BuildStep(self._key, _WARM_UP)

    def populate(self, scratch: Scratch) -> None:
        super().populate(scratch)
        home = scratch.host / "home/.gradle"
        if (scratch.host / BUILD / "caches").is_dir():
            shutil.move(scratch.host / BUILD / "caches", home)
        (home / "gradle.properties").write_text(_PROPERTIES)
        (home / "init.gradle").write_bytes(injected.source(_REPOSITORIES))

    def variables(self, scratch: Scratch) -> dict[str, str]:
        variables = {
            "SKILLBENCH_TREE": str(scratch.inside / "tree"),
            "SKILLBENCH_REPOSITORIES": str(self._record()),
        }
        if (self._cache / "modules-2").is_dir():
            variables["GRADLE_RO_DEP_CACHE"] = str(self._cache)
        return super().variables(scratch) | variables

    def _record(self) -> Path:
        return self._folder / "repositories"

    def _users_cache(self) -> Path:
        return self._users_home() / "caches"

    def _users_settings(self) -> tuple[dict[str, str], dict[str, str]]:
        home = self._users_home()
        paths = [*home.glob("init.gradle*"), *home.glob("init.d/*.gradle*")]
        files = {f".gradle/{path.relative_to(home)}": users_file(path) for path in paths}
        scripts = "".join(files.values())
        used = os.environ.keys() & re.findall(
            r"""(?a)(?:env\W+|Variable\(\W)([A-Z_]\w*)""", scripts
        )
        files[".gradle/gradle.properties"] = users_file(home / "gradle.properties") + _PROPERTIES
        return files, {name: os.environ[name] for name in used}

    def _fetch(self, tree: Tree, folder: Path) -> None:
        def name_for(path: str) -> str | None:
            return None if path.endswith((".lock", "gc.properties")) else path

        with self._store() as store:
            self._gradle(tree, folder, store, [], {})
            downloads = store.resolve() / "caches/modules-2"
            (folder / "modules-2").mkdir()
            if downloads.resolve() == downloads:
                copy_downloads(downloads, folder / "modules-2", name_for)

    def _reuse(self, tree: Tree, folder: Path) -> None:
        env = {}
        if (self._users_cache() / "modules-2").is_dir():
            env["GRADLE_RO_DEP_CACHE"] = str(self._users_cache())
        if SYSTEM_REPOSITORY.is_dir():
            env["SKILLBENCH_EXTRA_REPOSITORY"] = SYSTEM_REPOSITORY.as_uri()
        with temporary_folder() as empty:
            self._gradle(tree, folder, empty, ["--offline"], env)

    def _gradle(
        self, tree: Tree, folder: Path, store: Path, options: Sequence[str], env: Mapping[str, str]
    ) -> None:
        prefix = f"{self._project}/".lstrip("/")
        tests = [path.removeprefix(prefix) for path in self._tests if path.startswith(prefix)]
        home = {
            ".gradle/init.d/~skillbench.gradle": injected.source(_REPOSITORIES).decode(),  # last
            "tests.gradle": injected.source(GRADLE_SCRIPT).decode(),
            "request.json": gradle_request(tests, []),
        }
        read = [self._users_cache() / "modules-2"] if "GRADLE_RO_DEP_CACHE" in env else []

        def build(copy: Path) -> None:
            record = copy / ".skillbench-repositories"
            variables = {"SKILLBENCH_TREE": str(copy), "SKILLBENCH_REPOSITORIES": str(record)}
            variables |= {**env, "SKILLBENCH_RECORD": "1"}
            arguments = [str(store), GRADLE_TASK, *GRADLE_OPTIONS, *options]
            self._run(_FETCH, arguments, copy, [store], read=read, env=variables, home=home)
            addresses = plain_file(record).decode(errors="replace")
            refuse_tokens(addresses, tree)
            (folder / "repositories").write_text(addresses)

        self._build(tree, build)


def refuse_tokens(addresses: str, tree: Tree) -> None:
    """Tests and agents see each repository's address, since Gradle's cache goes by it."""
    builds = [blob for path, blob in tree.items() if "gradle" in path]
    for host, token in _TOKEN_IN_PATH.findall(addresses):
        if not any(token in blob.text() for blob in builds):
            raise SetupError(
                f"The address of your Gradle repository at {host} seems to hold a token, which "
                "an agent could read. Give it in `credentials` instead."
            )


def own_releases(project: Tree, cache: Path) -> list[Path]:
    builds = [path for path in project if re.search(r"\.gradle(\.kts)?$|gradle\.properties$", path)]
    text = "\n".join(project[path].text() for path in builds)
    groups = re.findall(r"""(?im)^\s*group(?:Id)?[\s=]+["']?(\w[\w.-]*)""", text)
    names = re.findall(r"""rootProject\.name\W+(\w[\w.-]*)""", text)
    names += filter(None, (Path(path).parent.name for path in builds))
    return [cache / "modules-2/files-2.1" / group / name for group in groups for name in names]
