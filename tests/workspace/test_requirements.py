import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from skillbench.workspace.project import Project
from skillbench.workspace.requirements import declared_requirements

from helpers import tree_of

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
        "requirements.txt": "run  # why\r\n-e .\r\n--no-binary :all:\r\n",
        "requirements-dev.txt": "-r requirements.txt\ncheck \\\n  --hash=sha256:00\n",
    },
    "setup.py": {
        "setup.py": "D = ['run']\nsetup(install_requires=D, extras_require={'tests': ['check']})"
    },
    "setup.cfg and tox": {
        "setup.cfg": "[options]\ninstall_requires =\n  run\n",
        "tox.ini": "[testenv]\ndeps =\n  check\n  py27: mock\n",
    },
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
    assert declared_requirements(tree_of(files), "app") == ["check", "pytest", "run"]


@pytest.mark.parametrize(
    ("constraint", "inside", "outside"),
    [("^1.2", "1.9", "2.0"), ("^0.2.1", "0.2.5", "0.3"), ("~1.2", "1.2.9", "1.3"), ("1", "1", "2")],
)
def test_poetry_constraints(constraint, inside, outside):
    tree = tree_of({"pyproject.toml": f'[tool.poetry.dependencies]\na = "{constraint}"'})
    allowed = Requirement(declared_requirements(tree, "app")[0]).specifier
    assert (inside in allowed, outside in allowed) == (True, False)


@given(st.sampled_from(["pyproject.toml", "setup.py", "tox.ini", "requirements.txt"]), st.binary())
def test_a_broken_manifest_counts_as_absent(name, data):
    tree = tree_of({name: data})
    assert "pytest" in declared_requirements(tree, Project.read(tree).name)
