import tomllib

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement

from skillbench.workspace.python.locks import read_lock
from skillbench.workspace.python.packages import LocalPackages
from skillbench.workspace.python.project import PythonProject

from helpers import tree_of

pytestmark = pytest.mark.quick


def read(files, folder=""):
    return LocalPackages.read(tree_of(files), folder)


CASES = {
    "extras": {
        "pyproject.toml": """
            [project]
            name = "app"
            dependencies = ["run"]
            [project.optional-dependencies]
            fast = ["check"]
            test = ["app[fast]"]
            docs = ["sphinx"]
            dev = ["ruff"]
        """
    },
    "groups": {
        "pyproject.toml": """
            [project]
            dependencies = ["run"]
            [dependency-groups]
            base = ["check", {include-group = "tests"}]
            tests = [{include-group = "base"}]
        """
    },
    "files": {
        "requirements.txt": "run  # why\r\n-e .\r\n--no-binary :all:\r\n".encode("utf-16"),
        "requirements-dev.txt": "-r requirements.txt\ncheck \\\n  --hash=sha256:00\n",
    },
    "setup.py": {
        "setup.py": "D = ['run']\nsetup(install_requires=D, extras_require={'tests': ['check']})"
    },
    "setup.cfg and tox": {
        "setup.cfg": "[options]\ninstall_requires =\n  run\n",
        "tox.ini": "[testenv]\ndeps =\n  check\n  py27: mock\n",
    },
    "tox extras": {
        "setup.cfg": "[options]\ninstall_requires = run\n[options.extras_require]\nqa = check",
        "tox.ini": "[testenv]\nextras = qa\n",
    },
    "TOML 1.1": {
        "pyproject.toml": """
            dependency-groups.test = ["check"]
            project = {
                dependencies = ["run"],
            }
        """
    },
    "pipenv": {"Pipfile": '[packages]\nrun = "*"\n[dev-packages]\ncheck = "*"'},
    "poetry": {
        "pyproject.toml": """
            [tool.poetry]
            dependencies = {python = "^3.9", run = "*"}
            group.dev.dependencies = {check = {version = "*"}}
        """
    },
}


@pytest.mark.parametrize("files", CASES.values(), ids=CASES)
def test_declared_dependencies(files):
    declared = read(files)
    assert (declared.runtime, set(declared.tests) - {"run"}) == (["run"], {"check"})


@pytest.mark.parametrize(
    ("constraint", "inside", "outside"),
    [
        ("^1.2", "1.9", "2.0"),
        ("^0.2.1", "0.2.5", "0.3"),
        ("~1.2", "1.2.9", "1.3"),
        ("1", "1", "2"),
        (">=1.2 <2.0", "1.2", "2"),
        ("^1.2 || ^2", "2.5", "3"),
        ("!=1", "2", "1"),
    ],
)
def test_poetry_constraints(constraint, inside, outside):
    (line,) = read({"pyproject.toml": f'[tool.poetry.dependencies]\na = "{constraint}"'}).runtime
    allowed = Requirement(line).specifier
    assert (inside in allowed, outside in allowed) == (True, False)


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": f"[tool.poetry.dependencies]\na = {entry}"}
        for entry in (
            """{version = ">=300", markers = "sys_platform == 'win32'"}""",
            """{version = ">=300", platform = "win32"}""",
            """[{version = ">=300", platform = "win32"}, {version = "1", python = "<3"}]""",
        )
    ]
    + [{"Pipfile": """[packages]\na = {version = ">=300", sys_platform = "== 'win32'"}"""}],
)
def test_a_dependency_for_another_system_keeps_its_marker(files):
    found = list(map(Requirement, read(files).runtime))

    def wanted(system):
        return [str(r.specifier) for r in found if r.marker.evaluate({"sys_platform": system})]

    assert (wanted("linux"), wanted("win32")) == ([], [">=300"])


def test_a_line_that_no_installer_could_read_is_kept_for_uv_to_refuse():
    assert read({"requirements.txt": "a >= = 1"}).runtime == ["a >= = 1"]
    assert read({"pyproject.toml": '[tool.poetry.dependencies]\na = "soon"'}).runtime == ["a soon"]


@pytest.mark.parametrize(
    "line",
    [
        "-e ../examples/core[fast]",
        "core[fast] @ file:///${PROJECT_ROOT}/../examples/core",
        "core[fast] @ {root:uri}/../examples/core",
        "-e file:../examples/core#egg=core[fast]",
    ],
)
def test_a_folder_of_the_repository_is_a_local_project(line):
    core = '[project]\nname = "core"\ndependencies = ["run"]\noptional-dependencies.fast = ["more"]'
    local = read({"api/requirements.txt": line, "examples/core/pyproject.toml": core}, "api")
    assert [project.folder for project in local.projects] == ["api", "examples/core"]
    assert local.runtime == ["more", "run"]


@pytest.mark.parametrize(
    ("name", "lock"),
    [
        ("uv.lock", 'package = [{name = "a", source = {git = "file:///a?branch=b#c0"}}]'),
        (
            "poetry.lock",
            '[[package]]\nname = "a"\nversion = "1"\n'
            'source = {type = "git", url = "file:///a", resolved_reference = "c0"}',
        ),
        ("pdm.lock", 'package = [{name = "a", version = "1", git = "file:///a", revision = "c0"}]'),
        (
            "pylock.toml",
            'packages = [{name = "a", vcs = {type = "git", url = "file:///a", commit-id = "c0"}}]',
        ),
        ("Pipfile.lock", '{"default": {"a": {"git": "file:///a", "ref": "c0"}}}'),
    ],
)
def test_a_lock_fixes_the_commit_of_a_git_dependency(name, lock):
    local = read({name: lock})
    assert local.sources.settings["sources"] == {"a": [{"git": "file:///a", "rev": "c0"}]}
    assert not local.locked


@pytest.mark.parametrize(
    ("files", "roots"),
    [
        ({"src/logging.py": "", "test_a.py": "from src.logging import a"}, ["."]),
        ({"src/celery.py": "from celery import Celery", "test_a.py": "import src.celery"}, ["."]),
        ({"src/app/__init__.py": "import app.a", "test_a.py": "import src.app"}, ["src", "."]),
        ({"src/dataclasses.py": "", "test_a.py": "import dataclasses"}, ["src", "."]),
    ],
)
def test_src_is_off_the_path_where_it_would_hide_another_module(files, roots):
    assert PythonProject.read(tree_of(files)).roots == roots


LOCKS = {
    "uv.lock": """
        package = [
            {name = "a", version = "1", source = {registry = "x"}},
            {name = "app", version = "0", source = {editable = "."}},
        ]
    """,
    "poetry.lock": 'package = [{name = "a", version = "1"}]',
    "pdm.lock": 'package = [{name = "a", version = "1"}, {name = "a", version = "1"}]',
    "pylock.toml": 'packages = [{name = "a", version = "1"}, {name = "local"}]',
    "Pipfile.lock": '{"default": {"a": {"version": "==1"}, "app": {"path": "."}}}',
}


@pytest.mark.parametrize("name", LOCKS)
def test_lock_files(name):
    assert set(read_lock(tree_of({name: LOCKS[name]})).pins) == {"a==1"}


def test_a_lock_with_a_version_for_each_python():
    entry = (
        """[[package]]\nname = "a"\nversion = "{}"\nresolution-markers = ["python_version {}"]\n"""
    )
    lock = entry.format(1, "< '3.0'") + entry.format(2, ">= '3.0'")
    pins = map(Requirement, read_lock(tree_of({"uv.lock": lock})).pins)
    assert [str(pin.specifier) for pin in pins if pin.marker.evaluate()] == ["==2"]


def test_a_package_in_a_namespace_is_known_by_its_whole_name():
    files = dict.fromkeys(["src/acme/tool/__init__.py", "src/acme/tool/sub/__init__.py"], "")
    assert PythonProject.read(tree_of(files)).packages == ["acme.tool"]


MANIFESTS = [
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "tox.ini",
    "requirements.txt",
    "Pipfile",
    *LOCKS,
]
KEYS = [
    *("project.dependencies", "project.entry-points.a", "project.name", "dependency-groups.test"),
    *("tool.poetry.packages", "tool.poetry.group.a", "tool.poetry.dependencies.a", "package"),
    *("tool.uv.index", "tool.hatch.envs.a", "tool.setuptools_scm.write_to", "build-system"),
    *(
        "tool.uv.sources.a",
        "tool.uv.workspace.members",
        "tool.poetry.source",
        "packages.a",
        "source",
    ),
]
VALUES = ["1", "true", '"?"', "[]", "[1]", "[[]]", "{}", "{a = 1}", "[{a = []}]"]
MISSHAPEN = st.builds("{} = {}".format, st.sampled_from(KEYS), st.sampled_from(VALUES))


@given(st.sampled_from(MANIFESTS), st.binary() | MISSHAPEN)
@settings(max_examples=600)
def test_no_manifest_crashes_the_reader(name, data):
    local = read({name: data})
    assert all(map(Requirement, local.locked))
    assert tomllib.loads(tomli_w.dumps(local.sources.settings)) == local.sources.settings
    assert local.main.roots == ["."]
