"""minitest and RSpec, through a reporter of ours, since neither writes JUnit XML by itself.

An id is a test's file, its class or groups and its own name, joined by `::`.
"""

import re
import shlex
from collections.abc import Iterable
from typing import Literal

from miners.layout import Layout
from miners.manifests import text_at
from miners.tree import Tree
from skillbench.workspace import injected
from skillbench.workspace.process import Finished
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import Invocation, has_started, read_events

Framework = Literal["minitest", "rspec"]

# What starts each in a shell command.
RSPEC = r"\brspec(\s|$)|\brake spec\b"
MINITEST = r"\brake(\s|$)|\brails test\b|\bruby\s"

_TAKES_FILES = re.compile(r"\b(rspec|rails test)( [^;&|>\n]*)?$")
_RUBY = "ruby ${BUNDLE_GEMFILE:+-rbundler/setup}"  # the environment sets that, if there is one


def framework_of(file: str, project: Tree) -> Framework:
    """minitest has `describe` and `it` too, so a spec's own code may not tell."""
    text = text_at(project, file)
    if "RSpec." in text:
        return "rspec"
    if "minitest" in text.lower() or not re.search(r"(^|/)spec/|_spec\.rb$", file):
        return "minitest"
    helper = text_at(project, "spec/spec_helper.rb").lower()
    if ".rspec" in project or "rspec" in helper:
        return "rspec"
    if "minitest" in helper:
        return "minitest"
    manifests = (p for p in project if p in ("Gemfile", "gems.rb") or p.endswith(".gemspec"))
    return "rspec" if any("rspec" in project[path].text() for path in manifests) else "minitest"


def minitest_script(run: Invocation) -> str:
    if "bin/rails" in run.tree and "config/application.rb" in run.tree:
        return _script(run, "minitest", "ruby bin/rails test")
    main = run.add_file("ruby_minitest.rb", injected.source("ruby_minitest.rb"))
    return _script(run, "minitest", f"{_RUBY} {shlex.quote(str(main))}")


def rspec_script(run: Invocation) -> str:
    # RSpec looks in `spec/` only if it is started under its own name.
    start = """-e 'load($0 = Gem.bin_path("rspec-core", "rspec"))'"""
    return _script(run, "rspec", f"{_RUBY} {start} -- --no-fail-fast")


def _script(run: Invocation, framework: Framework, default: str) -> str:
    def own(paths: Iterable[str]) -> list[str]:
        found = [path for path in paths if path.endswith(".rb") and path in run.tree]
        return [path for path in found if framework_of(path, run.tree) == framework] or found

    selection = run.selection
    modules, files = own(Layout(run.tree).test_modules), own(selection.files)
    lists = {"modules": modules, "files": files, "only": selection.only, "skip": selection.skip}
    for name, items in lists.items():
        run.add_file(name, "\0".join(items).encode(errors="replace"))
    reporter = run.add_file("ruby_reporter.rb", injected.source("ruby_reporter.rb"))
    variables = {"SKILLBENCH_REPORT": str(run.report_path)}
    if files and run.command and "rake" in run.command:  # whose tasks take a glob
        variables |= dict.fromkeys(["TEST", "SPEC"], f"{{{','.join(files)}}}")
    command = run.command or default
    if "{files}" in command:
        command = command.replace("{files}", _arguments(files or modules))
    elif not run.command or _TAKES_FILES.search(command):
        command += f" {_arguments(files)}"
    # RUBYOPT is split at spaces, so the reporter's folder goes in RUBYLIB.
    return (
        f"export {shlex.join(f'{name}={value}' for name, value in variables.items())}\n"
        f'export SKILLBENCH_PROJECT="$(pwd -P)" RUBYOPT="-r{reporter.stem} $RUBYOPT"\n'
        f'export RUBYLIB={shlex.quote(str(reporter.parent))}"${{RUBYLIB:+:$RUBYLIB}}"\n'
        f"{command}"
    )


def _arguments(files: list[str]) -> str:
    return shlex.join(f"./{file}" for file in files)


def read(run: Invocation, finished: Finished) -> Report:
    report = read_events(run, finished)
    report.loaded = has_started(finished)
    if report.uncollected and not (report.session or finished.exit_code):
        report.session = report.finished = True  # no file got as far as loading minitest
    report.finished = report.finished and not (finished.limit or report.interrupted)
    return report
