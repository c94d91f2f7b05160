"""Java projects, with the real Maven and Gradle, and Debian's libraries as their repository."""

import os
import shutil
import socket
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from skillbench.oracles.forgery import with_planted_tests
from skillbench.project import Project
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.environments.gradle import own_releases, refuse_tokens
from skillbench.workspace.environments.java import SYSTEM_REPOSITORY, left_by_a_build
from skillbench.workspace.process import Finished
from skillbench.workspace.runners import java
from skillbench.workspace.runners.base import Invocation, Selection
from skillbench.workspace.runners.registry import projects_of
from skillbench.workspace.sandbox import Scratch
from skillbench.workspace.testbed import Testbed

from helpers import needs, tree_of, write

PLUGINS = ["resources", "compiler", "surefire"]
POM = """
    <project>
      <modelVersion>4.0.0</modelVersion>
      <groupId>x</groupId><artifactId>calc</artifactId><version>1</version>
      <properties>
        <maven.compiler.source>8</maven.compiler.source>
        <maven.compiler.target>8</maven.compiler.target>
      </properties>
      <dependencies><dependency>
        <groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version>
      </dependency></dependencies>
      <build><plugins>%s</plugins></build>
    </project>
"""
SOURCE, TEST = "src/main/java/x/Calc.java", "src/test/java/x/CalcTest.java"
CALC = "package x; class Calc { static int add(int a, int b) { return a %s b; } }"
CALC_TEST = """
    package x;
    import static org.junit.Assert.assertEquals;
    import org.junit.Test;
    public class CalcTest {
        @Test public void adds() { assertEquals(3, Calc.add(1, 2)); }
        @Test public void keepsZero() { assertEquals(1, Calc.add(1, 0)); }
    }
"""
OLD_REPORT = "<testsuite><testcase classname='x.CalcTest' name='old'/></testsuite>"
SETTINGS = """
    <settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">
      <mirrors><mirror><id>ours</id><mirrorOf>*</mirrorOf><url>%s</url></mirror></mirrors>
      <servers><server><id>other</id><password>swordfish</password></server></servers>
    </settings>
"""

needs_libraries = pytest.mark.skipif(
    not (SYSTEM_REPOSITORY / "org/apache/maven/surefire").exists() and "CI" not in os.environ,
    reason="Debian's Java libraries are not installed",
)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("SKILLBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("GRADLE_USER_HOME", raising=False)
    return tmp_path / "home"


@pytest.fixture
def mirror():
    handler = partial(SimpleHTTPRequestHandler, directory=SYSTEM_REPOSITORY)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def pom():
    """Each plugin at the newest version that Debian has."""
    plugins = ""
    for name in PLUGINS:
        folder = SYSTEM_REPOSITORY / f"org/apache/maven/plugins/maven-{name}-plugin"
        version = max((p.name for p in folder.iterdir()), key=lambda v: [*map(int, v.split("."))])
        plugins += f"<plugin><artifactId>{folder.name}</artifactId>"
        plugins += f"<version>{version}</version></plugin>"
    return POM % plugins


def opened(repo, files):
    tree = tree_of(files)
    ((spec, _),) = projects_of(tree, [TEST], None)
    return Testbed.open(spec, tree, Project.open(repo.path).host(repo.path))


def check_a_wrong_edit_fails(testbed, files, classes):
    """The tree also holds what a build of the right code left."""
    stale = {f"{classes}/x/Calc.class": b"stale", "reports/TEST-x.CalcTest.xml": OLD_REPORT}
    planted = with_planted_tests(TEST, CALC_TEST.encode(), "Planted")
    tree = tree_of(files | stale | {SOURCE: CALC % "-", TEST: planted})
    with testbed.prepared(tree) as scratch:
        testbed.build(tree, scratch)
        assert not list((scratch.host / "tree").rglob("*.class"))
        look = testbed.run("grep -r swordfish ~", scratch, testbed.host.settings)
        assert look.exit_code == 1, look.output
    report = testbed.test(tree, Selection((TEST,)))
    assert report.passed == {f"{TEST}::keepsZero"}, report.output
    assert "expected:<3> but was:<-1>" in report.failed[f"{TEST}::adds"]
    assert "org.junit" not in report.failed[f"{TEST}::adds"]
    assert "expected:<1> but was:<2>" in report.failed[f"{TEST}::testPlanted_1"]


@needs("mvn")
@needs_libraries
def test_maven_fetches_from_the_users_mirror_and_tests_offline(repo, sandbox, home, caplog):
    write(home, {".m2/settings.xml": SETTINGS % SYSTEM_REPOSITORY.as_uri()})
    files = {"pom.xml": pom(), SOURCE: CALC % "+", TEST: CALC_TEST}
    check_a_wrong_edit_fails(opened(repo, files), files, "target/classes")
    assert "libraries that are installed" not in caplog.text


@needs("mvn")
def test_a_mirror_that_is_down_is_named(repo, home):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        write(home, {".m2/settings.xml": SETTINGS % f"http://127.0.0.1:{closed.getsockname()[1]}"})
        parent = "<parent><groupId>x</groupId><artifactId>top</artifactId><version>1</version>"
        files = {"pom.xml": (POM % "").replace("<groupId>x", f"{parent}</parent><groupId>x")}
        with pytest.raises(
            SetupError, match=r"Maven says: .*x:top:pom:1 from/to ours.*settings\.xml"
        ):
            opened(repo, files | {TEST: CALC_TEST})


@pytest.mark.skipif(not shutil.which("gradle"), reason="gradle is not installed")
@needs_libraries
def test_gradle_fetches_from_the_users_mirror_and_tests_offline(repo, sandbox, home, mirror):
    script = "allprojects { repositories.all { url = '%s'; allowInsecureProtocol = true } }"
    write(
        home, {".gradle/init.gradle": script % mirror, ".gradle/gradle.properties": "a=swordfish"}
    )
    build = """
        plugins { id 'java' }
        repositories { maven { url = 'https://jars.invalid' } }
        dependencies { testImplementation 'junit:junit:4.x' }
    """
    # Dependencies are fetched even for a tree whose tests don't compile yet.
    files = {"build.gradle": build, SOURCE: "package x; class Calc {}", TEST: CALC_TEST}
    testbed = opened(repo, files)
    assert any(next(folder.rglob("junit-4.x.jar"), None) for folder in testbed.environment.read)
    check_a_wrong_edit_fails(testbed, files, "build/classes/java/main")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("files", "command", "chosen"),
    [
        (["pom.xml"], None, ["maven"]),
        (["build.gradle.kts"], None, ["gradle"]),
        (["pom.xml", "build.gradle", "gradlew"], None, ["gradle"]),
        (["pom.xml"], "./mvnw verify -Pfast", ["maven"]),
        (["build.xml"], "ant test", ["junit"]),
        (["build.xml"], None, []),
    ],
)
def test_the_build_tool_comes_from_the_command_or_else_the_files(files, command, chosen):
    tree = tree_of(dict.fromkeys([*files, TEST], ""))
    assert [spec.runner for spec, _ in projects_of(tree, [TEST], command)] == chosen


BANNER = "Picked up JAVA_TOOL_OPTIONS: -Duser.home=/sandbox/home\n"
BROKEN_BUILDS = [
    "[ERROR] A.java:[3,56] cannot find symbol\n[ERROR] -> [Help 1]\n[ERROR] \n"
    "[ERROR] To see the full stack trace of the errors, re-run Maven with the -e switch.\n",
    "A.java:3: error: cannot find symbol\n\nFAILURE: Build failed with an exception.\n\n"
    "* Try:\n> Run with --scan to get full insights.\n\nBUILD FAILED in 9s\n",
]


@pytest.mark.quick
@pytest.mark.parametrize("output", BROKEN_BUILDS)
def test_a_broken_build_fails_every_test_with_its_error_alone(tmp_path, output):
    run = Invocation({}, Selection(), None, [], Scratch(tmp_path, tmp_path), "")
    report = java.read(run, Finished(1, BANNER + output, 0, None))
    assert report.failure(f"{TEST}::adds") == output.partition("\n")[0]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("command", "chosen"),
    [
        ("mvn test", ("maven", "api", "mvn test")),
        ("cd api && mvn test", ("maven", "api", "mvn test")),
        ("mvn -f api/pom.xml test", ("junit", "", "mvn -f api/pom.xml test")),
    ],
)
def test_a_command_may_be_written_for_the_repositorys_root(command, chosen):
    tree = tree_of({"api/pom.xml": "", f"api/{TEST}": ""})
    ((spec, _),) = projects_of(tree, [f"api/{TEST}"], command)
    assert (spec.runner, spec.folder, spec.test_cmd) == chosen


@pytest.mark.quick
def test_only_what_a_build_left_is_removed():
    built = ["a/target/classes/x/Gone.class", "build/resources/main/a.txt", "out/x/Calc$1.class"]
    kept = [SOURCE, "core/testData/Calc.class", "lib/Other.class", "build/resources/rules.xml"]
    assert left_by_a_build(tree_of(dict.fromkeys([*built, *kept], ""))) == built


@pytest.mark.quick
def test_the_projects_own_releases_in_the_users_cache_are_found(tmp_path):
    files = {"settings.gradle": "rootProject.name = 'calc'", "core/build.gradle": "group = 'x.y'"}
    folder = tmp_path / "modules-2/files-2.1/x.y"
    assert own_releases(tree_of(files), tmp_path) == [folder / "calc", folder / "core"]


@pytest.mark.quick
def test_a_token_in_a_gradle_mirrors_address_is_refused():
    token = "madeUp0123456789"
    record = f"project:\thttps://mirror.test/{token}/maven\n"
    with pytest.raises(SetupError, match=r"at mirror\.test seems to hold a token") as refusal:
        refuse_tokens(record, {})
    assert token not in str(refusal.value)
    refuse_tokens(record, tree_of({"build.gradle": token}))  # the agent has that file anyway
    refuse_tokens("project:\thttps://mirror.test/internalreleases/maven2\n", {})
