"""Real environments, built by uv."""

import subprocess
import sys
import zipfile
from datetime import date

import pytest

import skillbench
from skillbench.workspace.python.interpreters import ranked_versions
from skillbench.workspace.python.project import PythonProject

from helpers import BUG, FIX, TEST, Repo, cli, mine_one, needs, outcomes, rows, tree_of, write


def test_the_project_behaves_as_if_installed(repo):
    pyproject = """
        [project]
        name = "my-app"
        dynamic = ["version"]
        dependencies = ["six"]
        scripts = {app = "app:main"}
        [tool.setuptools_scm]
        version_file = "src/app/_version.py"
        [tool.pytest.ini_options]
        addopts = "-x"
    """
    source = "import six\nfrom ._version import version\n\ndef main():\n    print({}, version)\n"
    test = """
        import importlib.metadata, subprocess

        def test_script():
            assert subprocess.check_output(["app"]) == b"2 4.5\\n"

        def test_metadata():
            assert importlib.metadata.version("my-app") == "4.5"
    """
    repo.commit("Start", {"pyproject.toml": pyproject, "src/app/__init__.py": source.format(1)})
    repo.git("tag", "v4.5")
    repo.commit("Two", {"src/app/__init__.py": source.format(2), "tests/test_a.py": test})
    (task,) = skillbench.mine(repo.path, miner="replay", root=repo.path).tasks
    assert task.tests.fail_to_pass == ["tests/test_a.py::test_script"]
    assert task.tests.pass_to_pass == ["tests/test_a.py::test_metadata"]


def test_a_named_environment_is_used_without_its_copy_of_the_project(repo, sandbox):
    venv, uv = repo.path / ".venv", [sys.executable, "-m", "uv", "-q"]
    subprocess.run([*uv, "venv", "-p", sys.executable, venv], check=True)
    subprocess.run([*uv, "pip", "install", "-p", venv, "pytest"], check=True)
    site = next(venv.glob("lib/*/site-packages"))
    write(site, {"app.py": FIX, "mine_only.py": ""})
    after = {"src/app.py": FIX, "tests/test_a.py": "import mine_only\n" + TEST}
    task = mine_one(repo, {"src/app.py": BUG}, after, python=".venv")
    assert task.environment.python == ".venv/bin/python"
    assert "0 to validate" in cli(repo.path, "mine", "--miner=replay", "--python", venv).stderr
    copying = f"cp {site}/app.py src || true"
    run = skillbench.score(root=repo.path, agents=["reference"], agent_cmd=copying)
    assert [row["outcome"] for row in rows(run)] == ["passed", "failed"]


def test_tests_that_import_another_copy_are_refused(repo, tmp_path):
    write(tmp_path, {"other/app.py": FIX})
    write(repo.path, {".bench/config.toml": f"[tests]\nread = ['{tmp_path}/other']"})
    test = f"import sys; sys.path.insert(0, '{tmp_path}/other')\n{TEST}"
    skipped = mine_one(repo, {"app.py": BUG}, {"app.py": FIX, "test_a.py": test})
    assert skipped.reason == "tests import an installed copy"


def test_versions_come_from_the_lock_or_else_the_date(repo):
    files = {
        "app.py": BUG,
        "pyproject.toml": '[project]\nname = "app"\ndependencies = ["six", "idna"]',
        "uv.lock": '[[package]]\nname = "six"\nversion = "1.15.0"',
    }
    pins = mine_one(repo, files, {"app.py": FIX, "test_a.py": TEST}).environment.requirements
    assert {"six==1.15.0", "idna==3.10"} <= set(pins)  # idna 3.11 came a month later


def test_what_tests_miss_is_added_only_if_the_project_declares_it(repo):
    files = {
        "app.py": BUG,
        "pyproject.toml": """
            [project]
            name = "app"
            optional-dependencies = {dates = ["python-dateutil"], unused = ["idna"]}
            [tool.pytest.ini_options]
            addopts = "--timeout=9"
        """,
    }
    task = mine_one(repo, files, {"app.py": FIX, "test_a.py": "import dateutil\n" + TEST})
    names = {pin.partition("==")[0] for pin in task.environment.requirements}
    assert {"python-dateutil", "pytest-timeout"} <= names
    assert "idna" not in names


def test_a_private_index_from_pips_settings_is_used_and_not_stored(repo, tmp_path):
    wheel = "skillbench_sample_dep-1.0-py3-none-any.whl"
    page = f'<a href="../../files/{wheel}">{wheel}</a>'
    write(tmp_path, {"s3cret/skillbench-sample-dep/index.html": page, f"files/{wheel}": ""})
    with zipfile.ZipFile(tmp_path / "files" / wheel, "w") as archive:
        info = "skillbench_sample_dep-1.0.dist-info"
        archive.writestr("sample_dep.py", "")
        archive.writestr(
            f"{info}/METADATA", "Metadata-Version: 2.1\nName: skillbench-sample-dep\nVersion: 1.0\n"
        )
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/RECORD", "")
    write(tmp_path, {"pip.conf": f"[global]\nextra-index-url = {(tmp_path / 's3cret').as_uri()}"})
    repo.commit("Start", {"app.py": BUG, "requirements.txt": "skillbench-sample-dep\nidna"})
    repo.commit("Two", {"app.py": FIX, "test_a.py": "import sample_dep\n" + TEST})
    cli(repo.path, "mine", "--miner=replay", env={"PIP_CONFIG_FILE": str(tmp_path / "pip.conf")})
    stored = next(repo.path.glob(".bench/tasks/*/task.toml")).read_text()
    assert "skillbench-sample-dep==1.0" in stored  # which has no upload date
    assert "idna==3.10" in stored  # and is still dated
    assert "s3cret" not in stored


def test_the_projects_own_environment_is_offered_when_resolving_fails(repo):
    write(repo.path, {".venv/bin/python": ""})
    files = {"app.py": BUG, "requirements.txt": "six>1.15,<1.10"}
    skipped = mine_one(repo, files, {"app.py": FIX, "test_a.py": TEST})
    assert skipped.reason == "no test environment"
    assert f"--python {repo.path}/.venv" in skipped.remedy


def test_a_package_in_a_subfolder_gets_its_sibling_from_the_tree(repo):
    files = {
        "libs/six/pyproject.toml": '[project]\nname = "six"',
        "libs/six/six.py": "OURS = 1",
        "api/pyproject.toml": '[project]\nname = "app"\ndependencies = ["six"]',
        "api/src/app.py": BUG,
        "api/expected.txt": "",
    }
    test = "from six import OURS\nopen('expected.txt')\n" + TEST
    task = mine_one(repo, files, {"api/src/app.py": FIX, "api/tests/test_a.py": test})
    assert task.tests.fail_to_pass == ["api/tests/test_a.py::test_f"]
    assert outcomes(repo, agents=["reference"]) == ["passed"]


def test_a_submodule_is_in_the_tree_or_named_as_missing(repo, tmp_path):
    inner = Repo(tmp_path / "inner")
    inner.commit("Start", {"helper.py": ""})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", inner.path, "vendor")
    after = {"app.py": FIX, "test_a.py": "import vendor.helper\n" + TEST}
    assert mine_one(repo, {"app.py": BUG}, after).tests.fail_to_pass
    repo.git("clone", ".", tmp_path / "bare")
    assert (
        "git submodule update --init"
        in cli(tmp_path / "bare", "mine", "--miner=replay", code=2).stderr
    )


def test_a_translation_is_compiled_from_the_tree(repo):
    path = "locale/fr/LC_MESSAGES/app.po"
    catalog = (
        'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\n"\n\nmsgid "tea"\nmsgstr "{}"'
    )
    test = "import gettext\ndef test():\n"
    test += "    assert gettext.translation('app', 'locale', ['fr']).gettext('tea') == 'thé'"
    after = {path: catalog.format("thé"), "test_a.py": test}
    assert mine_one(repo, {path: catalog.format("the")}, after).origin.source == [path]


@needs("cc")
def test_an_extension_is_built_and_a_change_to_it_needs_a_set_up_command(repo):
    module = """
        #include <Python.h>
        static struct PyModuleDef def = {PyModuleDef_HEAD_INIT, "_fast", NULL, -1};
        PyMODINIT_FUNC PyInit__fast(void) {
            PyObject *module = PyModule_Create(&def);
            PyModule_AddIntConstant(module, "N", %d);
            return module;
        }
    """
    setup = "from setuptools import *\nsetup(name='app', packages=['app'], "
    setup += "ext_modules=[Extension('app._fast', ['fast.c'])])"
    source = "from ._fast import N\ndef f():\n    return N + {}\n"
    before = {"setup.py": setup, "fast.c": module % 1, "app/__init__.py": source.format(0)}
    task = mine_one(repo, before, {"app/__init__.py": source.format(1), "test_a.py": TEST})
    assert task.environment.build

    repo.commit("Three", {"fast.c": module % 2, "test_a.py": TEST.replace("2", "3")})
    (skipped,) = skillbench.mine(repo.path, miner="replay", last=1, root=repo.path).skipped
    assert skipped.reason == "a change to compiled code is out of reach"
    write(repo.path, {".bench/config.toml": "[tests]\nsetup = 'python setup.py build_ext -i'"})
    (task,) = skillbench.mine(repo.path, miner="replay", last=1, root=repo.path).tasks
    assert task.origin.source == ["fast.c"]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("year", "fields", "ranked"),
    [
        (2026, "", ["3.13"]),
        (2023, "", ["3.11"]),
        (2015, "", ["3.8", "3.9"]),  # the first would have to be downloaded
        (2021, 'requires-python = ">=3.10"', ["3.10", "3.11"]),
        (2026, 'requires-python = "<3.13"', ["3.11"]),
        (2026, 'classifiers = ["Programming Language :: Python :: 3.10"]', ["3.9"]),
    ],
)
def test_the_python_fits_the_date_and_the_project(year, fields, ranked):
    project = PythonProject.read(tree_of({"pyproject.toml": f"[project]\n{fields}"}))
    assert ranked_versions(project, date(year, 6, 1), {"3.9", "3.11", "3.13"}) == ranked
