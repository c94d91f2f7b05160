"""`--test-cmd`, in a language that has no runner of its own."""

import pytest

from skillbench.project import Project
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.runners.base import Selection
from skillbench.workspace.testbed import Testbed

from helpers import mine_one, outcomes, tree_of

# It finds no tests by itself. Each test is a line of shell, whatever its file's suffix.
RUNNER = """
    echo '<testsuite>'
    for file; do
        echo "<testcase classname='all' name='$file'>"
        sh "$file" || echo '<failure/>'
        echo '</testcase>'
    done
    echo '</testsuite>'
"""
PASSING = "<testsuite><testcase classname='all' name='a'/></testsuite>"


def test_files_are_tests_and_never_a_fixture_or_a_helper(repo, sandbox):
    others = [
        "test/helper.lua",
        "test/test_helper.lua",
        "test/cgi/assets/test.js",
        "test/a_test.sh",
    ]
    before = {"run.sh": RUNNER, "n.txt": "1", "test/spec_other.lua": "! grep -q 9 n.txt"}
    before |= dict.fromkeys(others, "true")
    after = {"n.txt": "2", "test/spec_request.lua": "grep -q 2 n.txt", "test/helper.lua": "false"}
    task = mine_one(repo, before, after, test_cmd="sh run.sh {files} > {junit}")
    assert task.tests.fail_to_pass == ["all::./test/spec_request.lua"]
    assert task.tests.pass_to_pass == []
    found = outcomes(repo, "echo 29 > n.txt", agents=["reference", "noop"])
    assert found == ["passed", "no edit", "broke other tests"]


def run_command(repo, command, files, selection):
    spec, tree = EnvironmentSpec(language="other", runner="junit", test_cmd=command), tree_of(files)
    return Testbed.open(spec, tree, Project.open(repo.path).host(repo.path)).test(tree, selection)


def test_a_task_that_recorded_ruby_as_another_language_still_gets_its_files(repo):
    files = {"run.sh": RUNNER, "test/a_test.rb": "true", "test/b_test.rb": "true"}
    report = run_command(repo, "sh run.sh {files} > {junit}", files, Selection(("test/a_test.rb",)))
    assert report.passed == {"all::./test/a_test.rb"}


@pytest.mark.parametrize(
    ("command", "passed"),
    [
        ("true", set()),
        ("mkdir -p target/test-classes; cp out.xml target/test-classes", set()),
        ("mkdir -p resources/target; cp out.xml resources/target", {"all::a"}),
        ("cp out.xml new; cat new > out.xml", {"all::a"}),
    ],
)
def test_only_a_report_that_the_run_wrote_counts(repo, command, passed):
    assert run_command(repo, command, {"out.xml": PASSING}, Selection()).passed == passed
