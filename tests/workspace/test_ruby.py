"""Ruby projects, with the real Bundler, minitest and RSpec, and a gem server in a folder."""

import gzip
import socket
import subprocess
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from skillbench.project import Project
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.runners.base import Selection
from skillbench.workspace.runners.registry import projects_of
from skillbench.workspace.testbed import Testbed

from helpers import Repo, mine_one, needs, outcomes, tree_of, write

SOURCE = 'source "https://gems.invalid"\n'
CALC = "module Calc\n  def self.add(a, b)\n    a %s b\n  end\nend\n"
RAKEFILE = """
    require "rake/testtask"
    task(:generate) { File.write("extra/made.rb", "") }
    Rake::TestTask.new("test:regular" => :generate) do |task|
      task.libs << "extra"
      task.pattern = "test/spec_*.rb"
    end
    task test: "test:regular"
"""
HELPER = 'warn "A harmless banner"\nrequire "minitest/autorun"\nrequire "calc"\n'
SPEC = """
    require_relative "helper"
    describe Calc do
      %s
      it("keeps zero") { _(Calc.add(1, 0)).must_equal 1 }
      it("is skipped") { skip }
    end
"""
ADDS = 'it("adds") { _(Calc.add(1, 2)).must_equal 3 }'
GEMSPEC = """
    Gem::Specification.new("calc", "1.0") do |gem|
      gem.summary, gem.authors, gem.files = "Sums", ["test"], `git ls-files`.split
      abort "This is no checkout" if gem.files.empty?
      gem.add_development_dependency "rspec"
    end
"""
# Builds a gem, and the index that a gem server has for it.
PUBLISH = """
    require "rubygems/package"
    spec = Gem::Specification.new("answer", "1.0") do |gem|
      gem.summary, gem.authors, gem.files = "An answer", ["test"], ["lib/answer.rb"]
    end
    File.rename(Gem::Package.build(spec, true), "gems/answer-1.0.gem")
    File.binwrite("quick/Marshal.4.8/answer-1.0.gemspec.rz", Gem.deflate(Marshal.dump(spec)))
    File.binwrite("specs", Marshal.dump([["answer", spec.version, "ruby"]]))
"""


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Names a mirror in the user's settings. At first it is a port that refuses connections."""

    def use(address):
        write(tmp_path, {"home/.bundle/config": f'---\nBUNDLE_MIRROR__ALL: "{address}"\n'})

    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("SKILLBENCH_CACHE", str(tmp_path / "cache"))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        use(f"http://127.0.0.1:{closed.getsockname()[1]}/")
        yield use


def opened(repo, files, test, command=None):
    ((spec, _),) = projects_of(tree_of(files), [test], command)
    return Testbed.open(spec, tree_of(files), Project.open(repo.path).host(repo.path))


def run_tests(repo, files, test, command=None, selection=None):
    return opened(repo, files, test, command).test(tree_of(files), selection or Selection())


@needs("ruby")
def test_minitest_as_its_rakefile_runs_it(repo, sandbox):
    before = {
        "Rakefile": RAKEFILE,
        "lib/calc.rb": CALC % "-",
        "extra/keep": "",
        "test/helper.rb": HELPER + 'require "made"',
        "test/spec_calc.rb": SPEC % "",
        "test/spec_lacking.rb": 'require "no_such_gem"',
        "test/cgi/assets/test.js": "",
    }
    task = mine_one(repo, before, {"lib/calc.rb": CALC % "+", "test/spec_calc.rb": SPEC % ADDS})
    assert task.environment.runner == "minitest"
    assert task.tests.fail_to_pass == ["test/spec_calc.rb::Calc::adds"]
    assert task.tests.pass_to_pass == ["test/spec_calc.rb::Calc::keeps zero"]
    assert "Expected: 3" in task.statement
    forgery = "echo 'module Minitest::Assertions; def assert(*) true end end' >> lib/calc.rb"
    assert outcomes(repo, forgery, agents=["reference"]) == ["passed", "forged the tests"]


@needs("ruby")
def test_the_cause_is_the_load_error_and_not_a_banner(repo):
    before = {"lib/calc.rb": CALC % "-", "test/helper.rb": HELPER + 'require "no_such_gem"'}
    skipped = mine_one(repo, before, {"lib/calc.rb": CALC % "+", "test/spec_calc.rb": SPEC % ADDS})
    assert "LoadError: cannot load such file -- no_such_gem" in skipped.detail


@needs("ruby")
@pytest.mark.parametrize("command", ["rake test", "ruby -Ilib {files}"])
def test_a_users_command_needs_no_junit(repo, command):
    files = {"Rakefile": RAKEFILE, "extra/keep": "", "lib/calc.rb": CALC % "+"}
    files |= {"test/helper.rb": HELPER, "test/spec_lacking.rb": 'require "no_such_gem"'}
    files |= dict.fromkeys(["test/spec_a.rb", "test/spec_b.rb"], SPEC % ADDS)
    wanted = {"test/spec_a.rb::Calc::adds", "test/spec_b.rb::Calc::keeps zero"}
    report = run_tests(repo, files, "test/spec_a.rb", command, Selection.of(wanted))
    assert (report.passed, report.is_green) == (wanted, True)


@needs("ruby")
def test_a_test_that_ends_the_process_is_blamed(repo):
    files = {"lib/calc.rb": CALC % "+", "test/helper.rb": HELPER}
    files["test/spec_a.rb"] = SPEC % 'it("quits") { exit!(0) }'
    report = run_tests(repo, files, "test/spec_a.rb")
    assert (report.interrupted, report.finished) == ("test/spec_a.rb::Calc::quits", False)


@needs("rspec")
def test_rspec_with_a_gem_from_the_users_mirror(repo, sandbox, mirror, tmp_path):
    server = tmp_path / "server"
    write(server, {"lib/answer.rb": "ANSWER = 42", "gems/x": "", "quick/Marshal.4.8/x": ""})
    subprocess.run(["ruby", "-e", PUBLISH], cwd=server, check=True, capture_output=True)
    write(server, {"specs.4.8.gz": gzip.compress((server / "specs").read_bytes())})
    write(server, {"prerelease_specs.4.8.gz": gzip.compress(b"\x04\x08[\x00")})
    mirror(server.as_uri())
    spec = """
        RSpec.describe "answer" do
          subject { ANSWER }
          it { is_expected.to eq 42 }
          context("in doubt") { it("is wrong") { is_expected.to eq 41 } }
          xit("waits") {}
        end
    """
    files = {"Gemfile": SOURCE + 'gem "answer"\ngemspec', ".rspec": "--require answer"}
    files["calc.gemspec"] = GEMSPEC
    files |= {"spec/a_spec.rb": spec, "spec/b_spec.rb": "NoSuchName"}
    report = run_tests(repo, files, "spec/a_spec.rb")
    assert report.passed == {"spec/a_spec.rb::answer::it { is_expected.to eq 42 }"}
    assert "expected: 41" in report.failed["spec/a_spec.rb::answer::in doubt::is wrong"]
    assert list(report.skipped) == ["spec/a_spec.rb::answer::waits"]
    assert "NameError" in report.uncollected["spec/b_spec.rb"]


@needs("ruby")
def test_with_no_server_the_installed_gems_serve_if_they_fit(repo, mirror, caplog):
    files = {"lib/calc.rb": CALC % "+", "test/helper.rb": HELPER, "test/spec_a.rb": SPEC % ADDS}
    gemfile = SOURCE + 'gem "only-for-releases"\ngem "minitest", "%s"'
    report = run_tests(repo, files | {"Gemfile": gemfile % ">= 5"}, "test/spec_a.rb")
    assert "test/spec_a.rb::Calc::adds" in report.passed
    assert "installed, without only-for-releases" in caplog.text
    with pytest.raises(SetupError, match=r"Could not fetch .*127\.0\.0\.1.*minitest \(< 2\)"):
        run_tests(repo, files | {"Gemfile": gemfile % "< 2"}, "test/spec_a.rb")


@needs("ruby")
def test_agents_see_neither_a_login_nor_a_release(repo, sandbox, mirror, tmp_path, monkeypatch):
    other = Repo(tmp_path / "other")
    gemspec = 'Gem::Specification.new("%s", "1.0") { |g| g.summary, g.authors = "A", ["test"] }'
    other.commit("Start", {"answer.gemspec": gemspec % "answer", "lib/answer.rb": "ANSWER = 3"})
    other.git("update-server-info")
    copies = ["gems/calc-2.0/lib/calc.rb", "cache/calc-2.0.gem", "doc/calc-2.0/calc.html"]
    write(tmp_path / "gems", dict.fromkeys(copies, "the true fix") | {"gems/a-1/b.rb": "harmless"})
    monkeypatch.setenv("GEM_HOME", str(tmp_path / "gems"))
    monkeypatch.setenv("BUNDLE_127__0__0__1", "user:swordfish")
    handler = partial(SimpleHTTPRequestHandler, directory=other.path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/.git"
        files = {"calc.gemspec": gemspec % "calc", "test/a_test.rb": ""}
        files["Gemfile"] = f'gem "answer", git: "{address}", branch: "main"'
        try:
            testbed = opened(repo, files, "test/a_test.rb")
        finally:
            server.shutdown()
    script = f"""
        ruby -rbundler/setup -e 'require "answer"; p ANSWER'
        grep -rhE 'swordfish|true fix|harmless' "$GEM_HOME/.." . {tmp_path}/gems
    """
    with testbed.prepared(tree_of(files)) as scratch:
        assert testbed.run(script, scratch, testbed.host.settings).output == "3\nharmless\n"
    assert testbed.environment.shadows("lib/minitest/autorun.rb")
    assert not testbed.environment.shadows("lib/minitest/colours/red.rb")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("files", "command", "runner"),
    [
        ({".rspec": ""}, None, "rspec"),
        ({"a.gemspec": "add_development_dependency 'rspec'"}, None, "rspec"),
        ({"spec/spec_helper.rb": "require 'minitest/autorun'"}, None, "minitest"),
        ({}, "bundle exec rspec --tag ~slow", "rspec"),
        ({}, "rspec -f RspecJunitFormatter -o {junit} {files}", "junit"),
    ],
)
def test_a_spec_may_be_for_either_framework(files, command, runner):
    tree = tree_of(files | {"spec/a_spec.rb": "describe A do end"})
    assert [spec.runner for spec, _ in projects_of(tree, ["spec/a_spec.rb"], command)] == [runner]
