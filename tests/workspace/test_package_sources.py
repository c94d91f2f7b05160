"""Each package comes from where the project's own installer would take it. uv is real."""

import io
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from skillbench.integrations.container import Container
from skillbench.project import Project
from skillbench.tasks.suite import open_history
from skillbench.tasks.trees import Trees
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.planning import best_testbed
from skillbench.workspace.python import interpreters
from skillbench.workspace.python.environment import build, uv_for
from skillbench.workspace.python.packages import LocalPackages
from skillbench.workspace.runners.base import Selection

from helpers import BUG, FIX, TEST, Repo, mine_one, tree_of, write

WHEEL = "a-1-py3-none-any.whl"
NEEDS_BOTH = '[project]\nname = "app"\ndependencies = ["a", "b"]\n'


def wheel(name, version, origin):
    data, info = io.BytesIO(), f"{name}-{version}.dist-info"
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr(f"{name}.from", f"{origin} {version}")
        archive.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        )
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/RECORD", "")
    return data.getvalue()


@pytest.fixture
def installed(repo, tmp_path, monkeypatch):
    """Where `a` and `b` came from. The user's index has 1 and 2, and the project's only 1."""
    for index, versions in {"public": [1, 2], "own": [1]}.items():
        for name in "ab":
            files = {f"{name}-{n}-py3-none-any.whl": wheel(name, n, index) for n in versions}
            page = "".join(f'<a href="{file}">{file}</a>' for file in files)
            write(tmp_path / index / name, files | {"index.html": page})
    write(tmp_path, {"pip.conf": f"[global]\nindex-url = {(tmp_path / 'public').as_uri()}"})
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("SKILLBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("skillbench.workspace.python.uv._uv_has_an_index", lambda: False)

    def install(files, folder=""):
        own = (tmp_path / "own").as_uri()
        files = {p: x.replace("OWN", own) if isinstance(x, str) else x for p, x in files.items()}
        local, host = (
            LocalPackages.read(tree_of(files), folder),
            Project.open(repo.path).host(repo.path),
        )
        base = interpreters.describe(Path(sys.executable).resolve())
        uv = uv_for(base, local.sources, host)
        pins = uv.resolve(local.runtime, as_of=None, locked=local.locked, omit=[])
        assert own not in "".join(pins)
        site = build(base, pins, None, local.sources, host).sites[0]
        return [path.read_text() for path in sorted(site.glob("*.from"))]

    return install


CASES = {
    "an explicit index": (
        {
            "pyproject.toml": NEEDS_BOTH + "[tool.uv]\nrequired-version = '==0.0.1'\n"
            "index = [{name = 'own', url = 'OWN', explicit = true}]\nsources.a = {index = 'own'}"
        },
        ["own 1", "public 2"],
    ),
    "an index that comes first": (
        {"pyproject.toml": NEEDS_BOTH, "uv.toml": "[[index]]\nurl = 'OWN'"},
        ["own 1", "own 1"],
    ),
    "a wheel in the repository, and a constraint": (
        {
            "pyproject.toml": NEEDS_BOTH + "[tool.uv]\nconstraint-dependencies = ['b<2']\n"
            f"sources.a = {{path = 'vendor/{WHEEL}'}}",
            f"vendor/{WHEEL}": wheel("a", 1, "vendor"),
        },
        ["vendor 1", "public 1"],
    ),
    "pip's extra index, and constraints": (
        {
            "requirements.txt": "--extra-index-url OWN\n-c pins/all.txt\na\nb",
            "pins/all.txt": "-c b.txt",
            "pins/b.txt": "b<2",
        },
        ["public 2", "own 1"],
    ),
    "pip's only index": (
        {
            "requirements.txt": f"-i OWN\nvendor/{WHEEL}\nb",
            f"vendor/{WHEEL}": wheel("a", 1, "vendor"),
        },
        ["vendor 1", "own 1"],
    ),
    "Pipenv's stand-in for the public index": (
        {"Pipfile": "source = [{name = 'pypi', url = 'OWN'}]\npackages = {a = '*'}"},
        ["own 1"],
    ),
    "Poetry's sources": (
        {
            "pyproject.toml": """
                [tool.poetry]
                source = [{name = "own", url = "OWN", priority = "explicit"}]
                dependencies = {a = {version = "*", source = "own"}, b = ">=1 <3"}
            """
        },
        ["own 1", "public 2"],
    ),
}


@pytest.mark.parametrize(("files", "origins"), CASES.values(), ids=CASES)
def test_where_packages_come_from(installed, files, origins):
    assert installed(files) == origins


def test_the_users_extra_index_does_not_outbid_the_projects(installed, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", (tmp_path / "public").as_uri())
    assert installed(CASES["an index that comes first"][0]) == ["own 1", "own 1"]


def test_a_source_that_is_missing_is_not_replaced_by_the_public_package(installed):
    with pytest.raises(SetupError, match="elsewhere"):
        installed({"pyproject.toml": NEEDS_BOTH + "[tool.uv.sources]\na = {path = '../elsewhere'}"})


def test_a_git_dependency_is_installed_at_its_locked_commit(installed, tmp_path):
    back_end = f"""
        import shutil
        def build_wheel(folder, *_, **__):
            shutil.copy({WHEEL!r}, folder)
            return {WHEEL!r}
    """
    pyproject = "[build-system]\nrequires = []\nbuild-backend = 'back'\nbackend-path = ['.']"
    library = Repo(tmp_path / "library")
    first = {"pyproject.toml": pyproject, "back.py": back_end, WHEEL: wheel("a", 1, "locked")}
    locked, url = library.commit("One", first), library.path.as_uri()
    library.commit("Two", {WHEEL: wheel("a", 1, "newest")})
    files = {"pyproject.toml": f"[tool.poetry.dependencies]\na = {{git = '{url}'}}"}
    assert installed(files) == ["newest 1"]
    source = f"{{type = 'git', url = '{url}', resolved_reference = '{locked}'}}"
    files["poetry.lock"] = f"[[package]]\nname = 'a'\nversion = '1'\nsource = {source}"
    assert installed(files) == ["locked 1"]


def test_a_container_installs_from_the_same_sources(repo, tmp_path):
    files = {
        "app.py": BUG,
        "requirements.txt": f"vendor/{WHEEL}",
        f"vendor/{WHEEL}": wheel("a", 1, "vendor"),
    }
    task = mine_one(repo, files, {"app.py": FIX, "test_a.py": TEST})
    trees = Trees.of(open_history(repo.path), task)
    context = Container(task, trees, trees.visible, 60).context()
    subprocess.run(["tar", "x"], input=context["packages.tar"].read(), cwd=tmp_path, check=True)
    command = context["Dockerfile"].text().partition("uv pip install --system --no-cache")[2]
    uv = [find_uv_bin(), "pip", "install", "--target=site", "-p", sys.executable]
    subprocess.run([*uv, *command.splitlines()[0].split()], cwd=tmp_path, check=True)
    assert (tmp_path / "site/a.from").read_text() == "vendor 1"


def test_a_workspaces_member_gets_its_siblings_and_the_roots_groups(repo):
    root = """
        [project]
        name = "all"
        dependencies = ["app", "six"]
        [dependency-groups]
        dev = ["idna"]
        [tool.uv]
        workspace.members = ["api", "a/b/c/*"]
        sources = {app.workspace = true, six.workspace = true}
        index = [{name = "releases", url = "file:///nowhere", explicit = true}]
    """
    files = {
        "pyproject.toml": root,
        "a/b/c/six/pyproject.toml": '[project]\nname = "six"',
        "a/b/c/six/six.py": "OURS = 1",
        "api/pyproject.toml": '[project]\nname = "app"',
        "api/app.py": BUG,
    }
    test = "import idna\nfrom six import OURS\n" + TEST
    task = mine_one(repo, files, {"api/app.py": FIX, "api/tests/test_a.py": test})
    assert task.tests.fail_to_pass == ["api/tests/test_a.py::test_f"]


@pytest.mark.parametrize("name", ["uv.lock", "Pipfile.lock", "pyproject.toml"])
def test_a_broken_manifest_or_lock_is_named(repo, name):
    tree, host = tree_of({name: "<<<<<<< HEAD"}), Project.open(repo.path).host(repo.path)
    with pytest.raises(SetupError, match=f"{name} is broken"):
        best_testbed(EnvironmentSpec(), tree, Selection(), None, host)
