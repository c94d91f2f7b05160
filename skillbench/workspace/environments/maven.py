"""A Maven project's dependencies and plugins, fetched once by Maven."""

import os
import posixpath
import re
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, fromstring, tostring
from xml.sax.saxutils import escape

from miners.tree import Tree
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.environments.installer import paths_in, users_file
from skillbench.workspace.environments.java import (
    SYSTEM_REPOSITORY,
    BuildToolEnvironment,
    copy_downloads,
)
from skillbench.workspace.runners.java import MAVEN_OPTIONS
from skillbench.workspace.sandbox import Scratch

_SETTINGS = ".m2/settings.xml"
# Surefire fetches its JUnit provider only once it has a class to run, so every class matches.
_NO_TEST = "-Dtest=*#noSuchMethod"
_OFFLINE = "<settings><offline>true</offline></settings>"
# The user's local repository, as the first place to download from. No mirror may stand in for it.
_LOCAL_FIRST = """
<settings>
  <mirrors><mirror><id>kept</id><mirrorOf>kept</mirrorOf><url>{0}</url></mirror></mirrors>
  <profiles><profile>
    <id>kept</id>
    <repositories><repository>{1}</repository></repositories>
    <pluginRepositories><pluginRepository>{1}</pluginRepository></pluginRepositories>
  </profile></profiles>
  <activeProfiles><activeProfile>kept</activeProfile></activeProfiles>
</settings>
"""
_REPOSITORY = (
    "<id>kept</id><url>{}</url><releases><checksumPolicy>ignore</checksumPolicy></releases>"
    "<snapshots><checksumPolicy>ignore</checksumPolicy></snapshots>"
)


class MavenEnvironment(BuildToolEnvironment):
    title, program, home = "Maven", "mvn", ".m2"
    wrapper = ".mvn/wrapper/maven-wrapper.properties"
    mirror_advice = f"A mirror, a proxy or a login goes in ~/{_SETTINGS}"

    def populate(self, scratch: Scratch) -> None:
        super().populate(scratch)
        repository = self._folder / "repository"
        repository = repository if repository.exists() else SYSTEM_REPOSITORY
        (scratch.host / "home/.m2/repository").symlink_to(repository)
        (scratch.host / "home" / _SETTINGS).write_text(_OFFLINE)

    def _users_settings(self) -> tuple[dict[str, str], dict[str, str]]:
        names = (_SETTINGS, ".m2/settings-security.xml")
        files = {name: users_file(Path.home() / name) for name in names}
        files[_SETTINGS] = files[_SETTINGS].replace("${user.home}", escape(str(Path.home())))
        used = os.environ.keys() & re.findall(r"(?a)\$\{env\.([A-Za-z_]\w*)", files[_SETTINGS])
        return files, {name: os.environ[name] for name in used}

    def _fetch(self, tree: Tree, folder: Path) -> None:
        settings = _parsed(self._settings[_SETTINGS])
        kept = Path(
            settings.findtext("localRepository", "").strip() or Path.home() / ".m2/repository"
        )
        if kept.is_absolute() and kept.is_dir():
            address = escape(kept.as_uri())
            for part in fromstring(_LOCAL_FIRST.format(address, _REPOSITORY.format(address))):
                own = settings.find(part.tag)
                (settings if own is None else own).extend([part] if own is None else part)
        text = tostring(settings, encoding="unicode")
        # The machine's own settings may name a mirror too.
        shared = [self._tool.parent.parent / "conf/settings.xml", Path("/etc/maven/settings.xml")]
        read = [*paths_in(re.sub("[<>]", " ", text)), *shared]
        with self._store() as store:
            options = [f"-Dmaven.repo.local={store}", "-Daether.offline.protocols=file"]
            if settings.findtext("offline", "").strip() != "true":
                options.append("--update-snapshots")  # or a download that failed isn't tried again
            run = partial(self._maven, options, text, read, [store])
            self._build(tree, run)
            poms = (blob.text() for path, blob in tree.items() if path.endswith("pom.xml"))
            own_names = {_artifact_of(text) for text in poms}
            copy_downloads(store, folder / "repository", partial(_name_offline, own_names))

    def _reuse(self, tree: Tree, folder: Path) -> None:
        if not SYSTEM_REPOSITORY.is_dir():
            raise SetupError("This system has no Maven repository of its own.")
        options = ["--offline", f"-Dmaven.repo.local={SYSTEM_REPOSITORY}"]
        self._build(tree, partial(self._maven, options, _OFFLINE, [], []))

    def _maven(
        self, options: list[str], settings: str, read: list[Path], write: list[Path], copy: Path
    ) -> None:
        arguments = ["test", "--errors", *MAVEN_OPTIONS, _NO_TEST, *options]
        self._run('exec mvn "$@"', arguments, copy, write, read=read, home={_SETTINGS: settings})


def _parsed(text: str) -> Element:
    try:
        settings = fromstring(text.lstrip("\ufeff").strip() or "<settings/>")
    except ParseError as error:
        raise SetupError(f"~/{_SETTINGS} can't be read: {error}.") from error
    for element in settings.iter():
        element.tag, element.attrib = element.tag.rpartition("}")[2], {}
    return settings


def _artifact_of(pom: str) -> str:
    found = re.search(r"<artifactId>\s*([^<\s]+)", re.sub(r"(?s)<parent>.*?</parent>", "", pom))
    return found[1] if found else ""


def _name_offline(own_artifacts: set[str], path: str) -> str | None:
    """A download's path in a repository that works with none of the user's mirrors."""
    folder, name = posixpath.split(path)
    artifact, version = posixpath.split(folder)
    is_snapshot = version.endswith("-SNAPSHOT")
    if is_snapshot and posixpath.basename(artifact) in own_artifacts:
        return None  # from a `mvn install` of the project itself, which may hold the true fix
    if name.startswith("maven-metadata") and name.endswith(".xml"):
        return None if is_snapshot else f"{folder}/maven-metadata-local.xml"
    is_bookkeeping = name in ("_remote.repositories", "resolver-status.properties")
    return None if is_bookkeeping or name.endswith((".lastUpdated", ".sha1")) else path
