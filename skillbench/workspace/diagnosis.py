"""Explain why tests fail even with the true fix, and name the setting that would help."""

import re

from skillbench.text import one_line
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.host import Host
from skillbench.workspace.python.planning import missing_modules, missing_plugins
from skillbench.workspace.report import Report
from skillbench.workspace.testbed import Testbed

CONFIG = ".bench/config.toml"
NO_RUNNER = (
    "Give a command that writes JUnit XML, such as --test-cmd 'run-tests --junit {junit} {files}'."
)

# A pattern in the tests' errors, and the advice that it calls for.
_ADVICE = {
    r"[Cc]onnection refused|ECONNREFUSED|(could not connect|connection) to server": (
        "Tests have no network. Open their server with `tests.ports` or `tests.sockets`"
    ),
    r"name resolution|getaddrinfo|EAI_AGAIN|Network is unreachable|Name or service not known": (
        "Tests have no network. Allow it with `tests.network = true`"
    ),
    r"settings are not configured|Apps aren't loaded": (
        "Django's settings were not found. Name them in `tests.env.DJANGO_SETTINGS_MODULE`"
    ),
    r"KeyError: '[A-Z][A-Z0-9_]+'|[Ee]nvironment variable"
    r"|\b[A-Z]+_[A-Z_]+\b.* ((not|be) set|not found|not be empty)": (
        "Tests get none of your variables. Give them with `tests.env` or `tests.pass_env`"
    ),
    r"Cannot find (module|package)|Failed to (load|resolve)|Could not resolve": (
        "If a build step makes that file, give it as `tests.setup`"
    ),
    r"cannot load such file": (
        "Add that gem to the Gemfile, or `gem install` it. If a build makes the file, give that "
        "as `tests.setup`"
    ),
    r": not found$|command not found": (
        "Tests see only /usr. Open that program's folder with `tests.read`, and add it to "
        "`tests.env.PATH`"
    ),
    r"FileNotFoundError|ENOENT|No such file or directory|unable to open database file": (
        "Tests see only committed files. Name others in `tests.files`, or make them with "
        "`tests.setup`"
    ),
}


class Rejected(Exception):
    """Why a commit gives no task. It has a `remedy` if the set-up is at fault, not the commit.

    A `transient` cause may be gone next time with no setting changed, as when an index was down.
    """

    def __init__(
        self, reason: str, detail: str = "", remedy: str = "", *, transient: bool = False
    ) -> None:
        self.reason, self.detail, self.remedy, self.transient = reason, detail, remedy, transient


def require_working(report: Report, testbed: Testbed) -> None:
    """Raise `Rejected` unless the run reached its end and passed a test."""
    if report.foreign:
        name, path = min(report.foreign.items())
        remedy = "Stop the tests from putting that copy first on `sys.path`."
        raise Rejected("tests import an installed copy", f"{name} came from {path}", remedy)
    if report.limit:
        setting = "timeout" if report.limit == "time" else "output_mb"
        remedy = f"Raise `tests.{setting}` in {CONFIG}."
        raise Rejected("tests reach a limit", report.complaint(), remedy, transient=True)
    if report.setup_failed:
        remedy = f"Check `tests.setup` in {CONFIG}. It runs in the sandbox, at the tree's root."
        raise Rejected("the set-up command fails", report.complaint(), remedy)
    if not report.finished or not report.passed:
        raise explain(report, testbed)


def explain(report: Report, testbed: Testbed) -> Rejected:
    """The most serious fault in a run of the tests with the true fix."""
    detail = report.complaint()
    if not report.finished or "" in report.uncollected:
        reason = "tests can't run"
    elif report.uncollected:
        reason = "tests can't be imported"
    elif report.failed:
        reason = "tests fail even with the fix"
    elif report.skipped:
        reason, detail = "tests are all skipped", one_line(max(report.skipped.values(), key=bool))
    else:
        return Rejected("no test left to run")
    remedy = _remedy(report, testbed.spec, testbed.host)
    may_pass_later = not report.finished or bool(report.uncollected)
    return Rejected(reason, detail, remedy, transient=may_pass_later)


def own_environment(spec: EnvironmentSpec, host: Host) -> str:
    """Advice to try --python, naming the project's virtual environment if it has one."""
    if spec.language != "python" or host.settings.python:
        return ""
    for folder in (host.repository / spec.folder, host.repository):
        for venv in (folder / ".venv", folder / "venv"):
            if (venv / "bin/python").exists():
                return f"The project has an environment of its own: try --python {venv}."
    return "If the tests work in an environment of yours, name it with --python."


def _remedy(report: Report, spec: EnvironmentSpec, host: Host) -> str:
    text, offer = report.all_complaints(), own_environment(spec, host)
    if spec.runner == "junit" and not report.session and report.loaded and "Error" not in text:
        return "The command wrote no JUnit XML. Make it write that to `{junit}`."
    if spec.language == "python":
        place = f"`tests.requirements` in {CONFIG}" if spec.requirements else "the environment"
        if plugins := missing_plugins(text):
            return f"Add {' and '.join(plugins)} to {place}."
        if modules := missing_modules(text):
            return (
                f"Add the package that provides `{modules[0]}` to {place}, or if a build step "
                f"makes it, give that as `tests.setup`. {offer}"
            ).strip()
        if re.search(r"unrecognized arguments|Unknown config option|fixture '\w+' not found", text):
            return f"A pytest plugin is missing. Add it to {place}. {offer}".strip()
    for pattern, advice in _ADVICE.items():
        if re.search(pattern, text, re.MULTILINE):
            return f"{advice} in {CONFIG}."
    return f"Give the tests what they need under `[tests]` in {CONFIG}. {offer}".strip()
