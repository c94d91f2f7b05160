import pytest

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
