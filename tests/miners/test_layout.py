import pytest

from miners.languages import project_folder
from miners.layout import Layout, Role

from helpers import tree_of

pytestmark = pytest.mark.quick

ROLES = {
    Role.SOURCE: [
        *("latest.py", "src/_pytest/main.py", "src/pkg/testing.py", "src/pkg/contest.py"),
        *("src/pkg/testing/tools.py", "src/pkg/templates/mail.md", "src/pkg/history.py"),
        *("src/pkg/results/model.py", "src/pkg/skills/loader.py", "news/__init__.py"),
        *("news/views.py", "src/pkg/prompts/agent.md", "src/pkg/test/testcases.py"),
    ],
    Role.TEST: [
        *("tests/test_a.py", "tests/data/café x.json", "tests/conftest.py", "src/pkg/a_test.py"),
        *("testing/test_b.py", "testing/helper.py", "app/tests.py", "unit_tests/test_c.py"),
        *("testdata/a.txt", "src/pkg/__snapshots__/a.json", "src/pkg/testing/tests/test_d.py"),
    ],
    Role.RUNNER: ["conftest.py", "src/conftest.py", "pytest.ini", "src/sitecustomize.py", "a.pth"],
    Role.DOCS: ["README.md", "CHANGES.rst", "docs/conf.py", ".github/workflows/ci.yml", "uv.lock"],
    Role.GUIDANCE: [
        *("AGENTS.md", "src/CLAUDE.md", ".cursorrules", ".github/copilot-instructions.md"),
        *(".claude/settings.json", "skills/tdd/SKILL.md", "skills/tdd/scripts/run.py"),
    ],
    Role.BENCH: [".bench/lock.toml", "out/20260101T000000Z-model.csv"],
}
LAYOUT = Layout(tree_of({path: "" for paths in ROLES.values() for path in paths}))


@pytest.mark.parametrize(("role", "path"), [(r, p) for r, paths in ROLES.items() for p in paths])
def test_roles(role, path):
    assert LAYOUT.role(path) is role


def test_pytest_settings_name_the_tests():
    config = "[pytest]\npython_files = check_*.py\n"
    layout = Layout(tree_of({"pytest.ini": config, "qa/check_a.py": "", "test_tube.py": ""}))
    assert layout.is_test_module("qa/check_a.py")
    assert layout.role("test_tube.py") is Role.SOURCE


def test_catch_all_settings_do_not_swallow_the_source():
    config = "[pytest]\npython_files = *.py\ntestpaths = pkg specs\n"
    layout = Layout(tree_of({"pytest.ini": config, "pkg/a.py": "", "specs/a.py": ""}))
    assert layout.role("pkg/a.py") is Role.SOURCE
    assert layout.is_test_module("specs/a.py")


def test_changed_data_selects_the_nearest_tests():
    paths = ["tests/a/test_a.py", "tests/a/data/x.json", "tests/b/test_b.py"]
    layout = Layout(tree_of(dict.fromkeys(paths, "")))
    assert layout.tests_using(["tests/a/data/x.json"]) == ["tests/a/test_a.py"]


def test_changed_data_selects_the_tests_that_name_it():
    files = {"tests/test_a.py": "load('cases')", "tests/test_b.py": "", "tests/cases/x.json": ""}
    assert Layout(tree_of(files)).tests_using(["tests/cases/x.json"]) == ["tests/test_a.py"]


def test_test_modules_in_other_languages():
    modules = ["a.test.ts", "a_test.go", "src/__tests__/b.jsx", "test/c.js", "tests/d.rs"]
    others = [
        "package.json",
        "Cargo.toml",
        "test/fixtures/e.js",
        "tests/common/mod.rs",
        "latest.js",
    ]
    layout = Layout(tree_of(dict.fromkeys(modules + others, "")))
    assert layout.test_modules == modules
    roles = [layout.role(path) for path in others]
    assert roles == [Role.RUNNER, Role.RUNNER, Role.TEST, Role.TEST, Role.SOURCE]


@pytest.mark.parametrize(
    ("gitmodules", "role"),
    [
        ('[submodule "a.b"]\n\tpath = vendor/a/\n', Role.RUNNER),
        ('[submodule "a"]\r\n\turl = ../[a]\r\n\tPath = "vendor/a" ; why\r\n', Role.RUNNER),
        ('[submodule "a"]\n\t# path = vendor/a\n', Role.SOURCE),
        ("[submodule", Role.SOURCE),
    ],
)
def test_a_submodules_files_are_dependencies(gitmodules, role):
    assert Layout(tree_of({".gitmodules": gitmodules})).role("vendor/a/lib.py") is role


# For each language: its test modules, the rest of its tests, and its source.
PROJECTS = {
    "ruby": (
        {
            **dict.fromkeys(["test/spec_request.rb", "spec/helpers/date_helper_spec.rb"], ""),
            "test/test_utils.rb": "  def test_join",
            "test/plain.rb": "describe Rack do",
        },
        {
            **dict.fromkeys(["test/test_helper.rb", "spec/spec_helper.rb", "test/helper.rb"], ""),
            **dict.fromkeys(["test/cgi/assets/test.js", "spec/fixtures/a_spec.rb"], ""),
            "spec/support/shared.rb": "it 'works' do",
        },
        [
            *("lib/rack/test.rb", "app/models/lab_test.rb", "lib/rack/test/methods.rb"),
            *("app/models/lab_tests/test_result.rb", "lib/gem/specs/spec_parser.rb"),
            *("lib/appraisal/gemfile.rb", "scan/gradlew.py"),
        ],
    ),
    "java": (
        {
            "a-testing/src/test/java/x/CartTest.java": "",
            "src/test/java/x/tests/TestCart.java": "  @Test void adds() {}",
            "src/test/java/x/BaseUrlTest.java": "class BaseUrlTest extends AbstractTest {}",
        },
        {
            "src/test/java/x/AbstractTest.java": "abstract class AbstractTest {\n@Test void a() {}",
            "src/test/java/x/TestClock.java": "class TestClock {}",
            **dict.fromkeys(["src/test/resources/ATest.java", "src/testFixtures/java/A.java"], ""),
        },
        ["src/main/java/x/ABTest.java", "a-testing/src/main/java/x/Fake.java"],
    ),
    "kotlin": (
        {"src/commonTest/kotlin/CartSpec.kt": "", "app/src/androidTest/java/CartTest.kt": ""},
        {"src/commonTest/kotlin/Fakes.kt": ""},
        ["src/commonMain/kotlin/OpenApiSpec.kt"],
    ),
    "php": (
        {"tests/Unit/CartTest.php": "", "src/Cart/Tests/PriceTest.php": ""},
        dict.fromkeys(["tests/TestCase.php", "tests/bootstrap.php", "src/Cart/Tests/A.php"], ""),
        ["src/Cart/Price.php", "src/Model/SpeedTest.php"],
    ),
    "c#": (
        {"Shop.Tests/CartTests.cs": "", "Shop.UnitTests/CartFacts.cs": "    [Fact]"},
        {"Shop.Tests/FakeClock.cs": ""},
        ["Shop/Cart.cs", "Shop/Contest.cs"],
    ),
    "elixir": (
        {"test/shop/cart_test.exs": ""},
        {"test/test_helper.exs": "ExUnit.start()", "test/support/conn_case.ex": ""},
        ["lib/shop/cart.ex", "lib/mix/tasks/test.ex"],
    ),
    "c": (
        {"test/test_cart.c": "", "src/cart_test.cc": "", "test/cart.cpp": "TEST(Cart, Adds) {}"},
        {"test/test_util.c": "int helper;", "test/test_cart.h": "", "test/unity.c": ""},
        ["src/cart.c", "src/latest.c"],
    ),
    "swift": ({"Tests/ShopTests/CartTests.swift": ""}, {"Tests/A.swift": ""}, ["Sources/A.swift"]),
    "perl": ({"t/basic.t": ""}, {"t/lib/Util.pm": ""}, ["lib/Test/Cart.pm"]),
}


@pytest.mark.parametrize("language", PROJECTS)
def test_tests_helpers_and_source_are_told_apart(language):
    modules, support, source = PROJECTS[language]
    layout = Layout(tree_of(modules | support | dict.fromkeys(source, "")))
    assert layout.test_modules == sorted(modules)
    assert [path for path in support if layout.role(path) is not Role.TEST] == []
    assert [path for path in source if layout.role(path) is not Role.SOURCE] == []


def test_an_agent_cannot_change_how_a_build_runs_tests():
    paths = ["Gemfile", "a.gemspec", "Rakefile", ".bundle/config", ".mvn/maven.config", "gradlew"]
    paths += ["settings.gradle.kts", "gradle/libs.versions.toml", "buildSrc/A.kt", "phpunit.xml"]
    assert {Layout({}).role(path) for path in paths} == {Role.RUNNER}


def test_a_class_finds_the_tests_that_are_named_after_it():
    tests = ["src/test/java/CartTest.java", "src/test/java/CartItemTest.java"]
    layout = Layout(tree_of(dict.fromkeys(tests, "")))
    assert layout.tests_named_after(["src/main/java/Cart.java"]) == tests[:1]


@pytest.mark.parametrize(
    ("files", "folder"),
    [
        ({"pom.xml": "<module>a</module>", "a/pom.xml": "<module>b/</module>"}, ""),
        ({"pom.xml": "<module>c</module>", "a/pom.xml": "<module>b</module>"}, "a"),
        ({"pom.xml": "<module>c</module>"}, "a/b"),
    ],
)
def test_a_maven_module_belongs_to_the_build_that_lists_it(files, folder):
    tree = tree_of(files | {"a/b/pom.xml": ""})
    assert project_folder("a/b/src/test/java/ATest.java", tree) == folder


def test_a_gradle_project_belongs_to_the_nearest_settings():
    tree = tree_of({"settings.gradle": "", "a/settings.gradle.kts": "", "a/b/build.gradle": ""})
    assert project_folder("a/b/src/test/kotlin/ATest.kt", tree) == "a"
