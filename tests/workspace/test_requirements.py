import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement

from skillbench.workspace.python.project import PythonProject
from skillbench.workspace.python.requirements import (
    LocalPackages,
    declared_requirements,
    locked_versions,
)

from helpers import tree_of

pytestmark = pytest.mark.quick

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
    declared = declared_requirements(tree_of(files), "app")
    assert (declared.runtime, set(declared.tests) - {"run"}) == (["run"], {"check"})


@pytest.mark.parametrize(
    ("constraint", "inside", "outside"),
    [("^1.2", "1.9", "2.0"), ("^0.2.1", "0.2.5", "0.3"), ("~1.2", "1.2.9", "1.3"), ("1", "1", "2")],
)
def test_poetry_constraints(constraint, inside, outside):
    tree = tree_of({"pyproject.toml": f'[tool.poetry.dependencies]\na = "{constraint}"'})
    allowed = Requirement(declared_requirements(tree, "app").runtime[0]).specifier
    assert (inside in allowed, outside in allowed) == (True, False)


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
    assert set(locked_versions(tree_of({name: LOCKS[name]}))) == {"a==1"}


def test_a_lock_with_a_version_for_each_python():
    entry = (
        """[[package]]\nname = "a"\nversion = "{}"\nresolution-markers = ["python_version {}"]\n"""
    )
    lock = entry.format(1, "< '3.0'") + entry.format(2, ">= '3.0'")
    pins = map(Requirement, locked_versions(tree_of({"uv.lock": lock})))
    assert [str(pin.specifier) for pin in pins if pin.marker.evaluate()] == ["==2"]


def test_a_package_in_a_namespace_is_known_by_its_whole_name():
    files = dict.fromkeys(["src/acme/tool/__init__.py", "src/acme/tool/sub/__init__.py"], "")
    assert PythonProject.read(tree_of(files)).packages == ["acme.tool"]


MANIFESTS = ["pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "requirements.txt", *LOCKS]
KEYS = [
    *("project.dependencies", "project.entry-points.a", "project.name", "dependency-groups.test"),
    *("tool.poetry.packages", "tool.poetry.group.a", "tool.poetry.dependencies.a", "package"),
    *("tool.uv.index", "tool.hatch.envs.a", "tool.setuptools_scm.write_to", "build-system"),
]
VALUES = ["1", "true", '"?"', "[]", "[1]", "[[]]", "{}", "{a = 1}", "[{a = []}]"]
MISSHAPEN = st.builds("{} = {}".format, st.sampled_from(KEYS), st.sampled_from(VALUES))


@given(st.sampled_from(MANIFESTS), st.binary() | MISSHAPEN)
@settings(max_examples=600)
def test_a_broken_manifest_counts_as_absent(name, data):
    local = LocalPackages.read(tree_of({name: data}), "")
    assert all(map(Requirement, [*local.declared.anywhere, *local.locked]))
    assert local.main.roots == ["."]
