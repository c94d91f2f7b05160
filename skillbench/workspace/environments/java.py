"""What Maven and Gradle have in common: the JDK, a wrapper, and how dependencies are fetched."""

import os
import posixpath
import re
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

from filelock import FileLock

from miners.languages import language_of
from miners.layout import Layout, Role
from miners.manifests import text_at
from miners.tree import Blob, Tree, parents, subtree
from skillbench.storage import cache_dir, digest
from skillbench.text import one_line
from skillbench.workspace.environments.base import Environment
from skillbench.workspace.environments.cache import SetupError, run_tool
from skillbench.workspace.environments.fallback import warn_of_fallback
from skillbench.workspace.environments.installer import paths_in
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.host import Host
from skillbench.workspace.process import Finished
from skillbench.workspace.runners.java import errors_in, package_of
from skillbench.workspace.sandbox import Scratch
from skillbench.workspace.temporary import temporary_folder
from skillbench.workspace.trees import start_repository, write_tree

SYSTEM_REPOSITORY = Path("/usr/share/maven-repo")  # Debian's and Ubuntu's

_UNRESOLVED = re.compile(
    r"(?i)could not (be )?(resolve|transfer|find artifact|download)|non-resolvable|offline mode"
    r"|Plugin .* was not found|No plugin found|Could not find \S+:\S+|dependency resolution"
)
_OUT_OF_REACH = re.compile(
    r"Could not transfer (artifact|metadata) \S+ from/to \S+ \(\S+\)|Could not (GET|HEAD) '.*"
)
_OUTSIDE_SOURCE = r"(?:(?!(?i:src|tests?|test_?data|fixtures)/)[^/]+/)*?"
_BUILT = re.compile(
    rf"{_OUTSIDE_SOURCE}(\.gradle/|target$|(target|build)/((test-)?classes|maven-status|kotlin"
    r"|generated(-(test-)?sources|/sources)|resources/(main|test))(/|$))"
)
_CLASS = re.compile(rf"{_OUTSIDE_SOURCE}(\w+)(\$[^/]*)?\.class")
_SETTING = re.compile(r"(?a)(MAVEN|GRADLE|JAVA|JAVA_TOOL)_(OPTS|OPTIONS)|(MVNW|ORG_GRADLE)_\w+")
_TOOL_FOLDERS = ("bin", "boot", "lib", "libexec", "conf/logging")  # its settings may hold passwords
# Java takes its home folder from the system's accounts, and not from HOME.
_AT_HOME = """export JAVA_TOOL_OPTIONS="$JAVA_TOOL_OPTIONS '-Duser.home=$HOME'"\n"""


class JavaEnvironment(Environment):
    """A JDK."""

    def __init__(self, spec: EnvironmentSpec, tree: Tree, host: Host) -> None:
        self._host, self._project = host, spec.folder
        self._version, self._jdk = _find_jdk()
        self.read, self.programs = [self._jdk], [self._jdk / "bin"]

    def variables(self, scratch: Scratch) -> dict[str, str]:
        options = f"'-Duser.home={scratch.inside}/home'"
        if scratch.inside == scratch.host:  # then /tmp is not the run's own
            options += f" '-Djava.io.tmpdir={scratch.host}/tmp'"
        return {"JAVA_HOME": str(self._jdk), "JAVA_TOOL_OPTIONS": options}


class BuildToolEnvironment(JavaEnvironment):
    """The tool fetches what it needs by building the project once, and running none of its tests.

    Downloads go to a store that all the repository's commits share. Tests get a copy of it that no
    later download changes.
    """

    title: str
    program: str
    home: str  # the tool's folder in a user's home
    wrapper: str  # the file that says which version the project's wrapper downloads
    mirror_advice: str

    def __init__(self, spec: EnvironmentSpec, tree: Tree, host: Host) -> None:
        super().__init__(spec, tree, host)
        self._settings, self._variables = self._users_settings()
        self._variables |= {n: v for n, v in os.environ.items() if _SETTING.fullmatch(n)}
        project, layout = subtree(tree, spec.folder), Layout(tree)
        self._tests = [path for path in layout.test_modules if language_of(path) == "java"]
        self._wrapped: Path | None = None  # the folder of the wrapper's download
        self._tool = self._find_tool(tree, text_at(project, self.wrapper))
        self.programs = [self._tool.parent, *self.programs]
        inputs = {path: blob.id for path, blob in tree.items() if self._is_input(path, layout)}
        # What a module needs depends on which languages it has, and on whether it has tests.
        roots = {_source_root(path) for path in tree if language_of(path) == "java"}
        self._key = [
            self.program,
            self._version,
            str(self._tool),
            spec.folder,
            inputs,
            sorted(roots),
        ]
        try:
            self._folder = host.environments.folder(self._key, partial(self._fetch, tree))
        except SetupError as error:
            if not _UNRESOLVED.search(error.output):
                raise
            self._key.append("installed")
            try:
                self._folder = host.environments.folder(self._key, partial(self._reuse, tree))
            except SetupError:
                raise error from None
            warn_of_fallback(str(error), "tests run on the libraries that are installed")
        self.read = [*self.read, self._folder]

    def _users_settings(self) -> tuple[dict[str, str], dict[str, str]]:
        """The user's files by their paths in the home folder, and the variables that they use."""
        raise NotImplementedError

    def _fetch(self, tree: Tree, folder: Path) -> None:
        """Download what `tree` needs, and put it in `folder`."""
        raise NotImplementedError

    def _reuse(self, tree: Tree, folder: Path) -> None:
        """With no repository in reach, check that what this machine has will do."""
        raise NotImplementedError

    def _is_input(self, path: str, layout: Layout) -> bool:
        is_build_file = re.search(r"(?i)pom\.xml$|gradle|\.mvn/|buildSrc/", path)
        return bool(is_build_file) and layout.role(path) is Role.RUNNER

    def _users_home(self) -> Path:
        return Path(os.environ.get(f"{self.title.upper()}_USER_HOME") or Path.home() / self.home)

    def populate(self, scratch: Scratch) -> None:
        super().populate(scratch)
        (scratch.host / "home" / self.home).mkdir(exist_ok=True)
        if wrapped := self._wrapped:  # so that the wrapper works offline. It writes a lock here.
            target = scratch.host / "home" / self.home / "wrapper/dists" / wrapped.parent.name
            (target / wrapped.name).mkdir(parents=True)
            for entry in wrapped.iterdir():
                if entry.suffix != ".lck":
                    (target / wrapped.name / entry.name).symlink_to(entry)

    def build(self, scratch: Scratch, tree: Tree, run: Callable[[str], Finished]) -> None:
        """Tests build the tree themselves, and might take an old class for an up-to-date one."""
        for name in left_by_a_build(tree):
            path = scratch.host / "tree" / name
            if path.parent.resolve() == path.parent and (path.is_symlink() or path.is_file()):
                path.unlink()

    def _find_tool(self, tree: Tree, wrapper: str) -> Path:
        """The version that the project's wrapper names, or else the one on the PATH."""
        address = re.search(r"^distributionUrl\s*=.*/([\w.-]+?)(-bin|-all)?\.zip", wrapper, re.M)
        if address:
            try:
                return self._downloaded(tree, address[1], wrapper)
            except SetupError as error:
                if not shutil.which(self.program):
                    raise
                warn_of_fallback(
                    str(error), f"the {self.program} on the PATH stands in for {address[1]}"
                )
        if not (found := shutil.which(self.program)):
            raise SetupError(f"{self.program} is not on the PATH. Install {self.title}.")
        tool = Path(found).resolve()
        parts = (tool.parent.parent / name for name in _TOOL_FOLDERS)
        self.read = [*self.read, tool.parent, *filter(Path.is_dir, parts)]
        return tool

    def _downloaded(self, tree: Tree, name: str, wrapper: str) -> Path:
        def look_in(downloads: Path) -> Path | None:
            folders = (downloads / f"dists/{name}{ending}" for ending in ("", "-bin", "-all"))
            tools = (p for folder in folders for p in folder.glob(f"*/**/bin/{self.program}"))
            return min((p for p in tools if p.resolve() == p), default=None)

        def download(folder: Path) -> None:
            link = f'mkdir -p ~/{self.home} && ln -s "$1" ~/{self.home}/wrapper && '
            with self._copy_of(tree) as copy:
                self._run(f"{link}sh ./{self.program}w --version", [str(folder)], copy, [folder])
            if not look_in(folder.resolve()):
                raise SetupError(f"{self.program}w did not download {name}.")

        downloads = (self._users_home() / "wrapper").resolve()
        if not look_in(downloads):
            downloads = self._host.environments.folder(["wrapper", wrapper], download).resolve()
        tool = look_in(downloads)
        assert tool
        self._wrapped = downloads.joinpath(*tool.relative_to(downloads).parts[:3])
        self.read = [*self.read, self._wrapped]
        return tool

    @contextmanager
    def _store(self) -> Iterator[Path]:
        """Never the user's own, and one for each repository, since a build could write to it."""
        store = cache_dir() / self.program / digest(str(self._host.repository))[:20]
        store.mkdir(parents=True, exist_ok=True)
        with FileLock(store.with_suffix(".lock")):
            yield store

    @contextmanager
    def _copy_of(self, tree: Tree) -> Iterator[Path]:
        with temporary_folder() as copy:
            write_tree(tree, copy)
            start_repository(tree, copy)  # a plugin may ask git for the version
            yield copy

    def _build(self, tree: Tree, build: Callable[[Path], None]) -> None:
        """Other commits share the result, so code that doesn't compile is tried again, emptied."""
        try:
            with self._copy_of(tree) as copy:
                build(copy)
        except SetupError as error:
            if not error.output or _UNRESOLVED.search(error.output):
                raise
            try:
                with self._copy_of(_with_empty_classes(tree)) as copy:
                    build(copy)
            except SetupError as second:
                raise second if _UNRESOLVED.search(second.output) else error from None

    def _run(
        self,
        script: str,
        arguments: Sequence[str],
        copy: Path,
        write: Sequence[Path] = (),
        *,
        read: Sequence[Path] = (),
        env: Mapping[str, str] | None = None,
        home: Mapping[str, str] | None = None,
    ) -> None:
        """Run shell code in the project's folder in `copy`, with the user's settings."""
        script = f'exec >&2; cd "$1" || exit; shift\n{_AT_HOME}{script}'
        named = [path for value in self._variables.values() for path in paths_in(value)]
        try:
            self._host.installer.run(
                ["sh", "-c", script, "sh", f"./{self._project}", *arguments],
                copy,
                env={**self._variables, "JAVA_HOME": str(self._jdk), **(env or {})},
                home={**self._settings, **(home or {})},
                read=[*self.read, *named, *read],
                write=write,
                first_on_path=self.programs,
            )
        except SetupError as error:
            if not error.output:
                raise SetupError(str(error).replace("sh", self.title, 1)) from error
            said = self._cause_in(error.output).replace(f"{copy}/", "")
            raise SetupError(f"{self.title} says: {said}", error.output) from error

    def _cause_in(self, output: str) -> str:
        download = _OUT_OF_REACH.search(output)  # which may be deep in a stack trace
        before_trace = re.split(r"\n([\w.]+Exception: |\s+at )", errors_in(output))[0]
        said = one_line(download[0] if download else before_trace.replace("[ERROR] ", ""), 400)
        return f"{said.rstrip('.')}. {self.mirror_advice}" if _UNRESOLVED.search(output) else said


def copy_downloads(store: Path, folder: Path, name_for: Callable[[str], str | None]) -> None:
    """Copy the plain files, each under `name_for` its path or not at all. Jars are only linked."""
    for parent, _, names in os.walk(store):
        for source in (Path(parent, name) for name in sorted(names)):
            name = name_for(source.relative_to(store).as_posix())
            if name is None or not stat.S_ISREG(source.lstat().st_mode):
                continue
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                (os.link if source.suffix == ".jar" else shutil.copyfile)(source, folder / name)
            except OSError:  # as on a file system with no links
                shutil.copyfile(source, folder / name)


def left_by_a_build(tree: Tree) -> list[str]:
    """What is in the tools' own folders, and any other class that the tree has the source of."""
    sources = {Path(path).stem for path in tree if language_of(path) == "java"}
    classes = {path: found[1] for path in tree if (found := _CLASS.fullmatch(path))}
    return [path for path in tree if _BUILT.match(path) or classes.get(path) in sources]


def _source_root(path: str) -> str:
    root = re.match(r"(.*/)?src/\w+/", path)
    return (root[0] if root else "".join(parents(path)[:1])) + posixpath.splitext(path)[1]


def _with_empty_classes(tree: Tree) -> Tree:
    files = dict(tree)
    for path in tree:
        if language_of(path) == "java" and not re.search(r"(^|/)(buildSrc|build-logic)/", path):
            stem, package = Path(path).stem, package_of(tree[path].text())
            text = f"package {package};\n" * bool(package) + f"class {stem} {{}}\n"
            files[path] = Blob.of(text.encode())
            if not stem.isidentifier():  # such as module-info
                del files[path]
    return files


def _find_jdk() -> tuple[str, Path]:
    """The version and the folder of the JDK in JAVA_HOME, or else of the one on the PATH."""
    chosen = os.environ.get("JAVA_HOME")
    java = os.path.join(chosen, "bin/java") if chosen else "java"
    if not (found := shutil.which(java)):
        place = f"in JAVA_HOME, {chosen}" if chosen else "on the PATH"
        raise SetupError(f"java is not {place}. Install a JDK.")
    return _describe_jdk(os.path.realpath(found))


@cache
def _describe_jdk(java: str) -> tuple[str, Path]:
    said = run_tool(["sh", "-c", '"$0" -XshowSettings:properties -version 2>&1', java], Path("/"))
    facts = dict(re.findall(r"^ +(java\.(?:home|version)) = (.*)", said, re.MULTILINE))
    if len(facts) < 2:
        raise SetupError(f"{java} doesn't say where its JDK is: {one_line(said)}")
    folder = Path(facts["java.home"])
    return facts["java.version"], folder.parent if folder.name == "jre" else folder
