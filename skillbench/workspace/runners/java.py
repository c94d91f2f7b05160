"""Maven and Gradle, from the JUnit XML that they write.

An id is a test's file, any nested class and its own name, joined by `::`. If no file can be found
for its class, it starts with the class's name.
"""

import json
import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal
from xml.etree.ElementTree import Element

from miners.languages import MANIFESTS, language_of
from miners.layout import Layout, Role
from miners.tree import Blob, Tree, parents
from skillbench.workspace import injected
from skillbench.workspace.process import Finished
from skillbench.workspace.report import Report
from skillbench.workspace.runners import junit
from skillbench.workspace.runners.base import MAX_TEXT, Invocation, has_started

BuildTool = Literal["maven", "gradle"]

# What starts each in a shell command.
MAVEN, GRADLE = r"\bmvnw?(\s|$)", r"\bgradlew?(\s|$)"

# Each module's tests run whatever became of the others', so a build fails only if it is broken.
MAVEN_OPTIONS = ["--batch-mode", "--quiet", "--fail-at-end", "-Dstyle.color=never"]
MAVEN_OPTIONS += ["-Dmaven.test.failure.ignore=true", "-Dmaven.build.cache.enabled=false"]
MAVEN_OPTIONS += ["-DfailIfNoTests=false", "-Dsurefire.failIfNoSpecifiedTests=false"]
GRADLE_OPTIONS = ["--quiet", "--continue", "--console=plain"]
GRADLE_SCRIPT, GRADLE_TASK = "gradle_tests.gradle", "skillbenchTest"

_PACKAGE = re.compile(r"^\s*package\s+([\w.`]+)", re.MULTILINE)
_CLASS = re.compile(r"^(?:[\w@]+ )*(?:class|object) (\w+)", re.MULTILINE)
_FOREIGN_FRAME = re.compile(
    r"^\s+(at (\S+/)?(org\.(junit|gradle|testng|apache\.maven|opentest4j)|worker\.|junit\.|javax?\."
    r"|jdk\.|(com\.)?sun\.)|\.\.\. \d+ more).*\n?",
    re.MULTILINE,
)
_BOILERPLATE = re.compile(
    r"^(Picked up| *Note:) .*\n?|^(\.+\d+%)+"
    r"|^\[ERROR\] (To see the full stack|Re-run Maven|After correcting)(?s:.*)"
    r"|^\* Try:(?s:.*?)(\n\n|\Z)|^BUILD FAILED.*|^\[(INFO|WARNING)\].*\n?|^\[ERROR\] *\n"
    r"|(^\[ERROR\])? -> \[Help \d\]|^FAILURE: Build .*|^\* What went wrong:\n",
    re.MULTILINE,
)


def build_tool(project: Tree) -> BuildTool | None:
    """A project that has the files of both is built with the one whose wrapper it has."""
    has_gradle = any(name in project for name in MANIFESTS["java"] if "gradle" in name)
    prefers_gradle = "gradlew" in project and "mvnw" not in project
    if has_gradle and (prefers_gradle or "pom.xml" not in project):
        return "gradle"
    return "maven" if "pom.xml" in project else None


def errors_in(output: str) -> str:
    """What a failed build said, without its banners and its advice on options."""
    plain = re.sub(r"\x1b\[[\d;]*m", "", output)
    return _BOILERPLATE.sub("", _FOREIGN_FRAME.sub("", plain)).strip()[:MAX_TEXT]


def maven_script(run: Invocation) -> str:
    junit.mark_start(run)
    options, files = ["--offline", *MAVEN_OPTIONS], _files(run)
    if files is not None:
        names = [name.replace(".", "/") for name in _classes_in(files, run.tree)]
        options.append(f"-Dtest={','.join(f'{n}.java,{n}$*' for n in names) or 'NoSuchTest'}")
        modules = {_module_of(file, run.tree) for file in files}
        if modules - {""} and not run.command:
            options += ["--also-make", "--projects", ",".join(sorted(m or "." for m in modules))]
    return f"{run.command or 'mvn test'} {shlex.join(options)}"


def gradle_script(run: Invocation) -> str:
    junit.mark_start(run)
    files = _files(run)
    request = gradle_request(files or [], None if files is None else _classes_in(files, run.tree))
    path = run.add_file("request.json", request.encode())
    script = run.add_file(GRADLE_SCRIPT, injected.source(GRADLE_SCRIPT))
    options = shlex.join([*GRADLE_OPTIONS, "--init-script", str(script)])
    command = run.command or f"gradle {GRADLE_TASK}"
    return f"export SKILLBENCH_REQUEST={shlex.quote(str(path))}\n{command} {options}"


def gradle_request(files: Sequence[str], classes: Sequence[str] | None) -> str:
    """`files` choose the tasks, and `classes` the tests. With neither, every `test` task runs."""
    patterns = [pattern for name in classes or [] for pattern in (name, f"{name}$*")]
    if classes is not None:
        patterns = patterns or ["NoSuchTest"]
    return json.dumps({"files": files, "patterns": patterns})


def _files(run: Invocation) -> list[str] | None:
    """None if all the tests must run, as when an id names no file."""
    files = run.selection.files
    if not files or any(file not in run.tree and language_of(file) != "java" for file in files):
        return None
    return [file for file in files if file in run.tree and language_of(file) == "java"]


def _module_of(file: str, project: Tree) -> str:
    return next((f for f in reversed(parents(file)) if f"{f}/pom.xml" in project), "")


def package_of(text: str) -> str:
    found = _PACKAGE.search(text)
    return found[1].replace("`", "") if found else ""


def _classes_in(files: list[str], project: Tree) -> list[str]:
    return [name for file in files for name in _classes(file, project[file])]


@lru_cache(maxsize=8192)
def _classes(path: str, blob: Blob) -> list[str]:
    """The full names of a file's outermost classes."""
    text, stem = blob.text(), posixpath.splitext(posixpath.basename(path))[0]
    names = dict.fromkeys([stem, *_CLASS.findall(text)])
    return [f"{package_of(text)}.{name}".lstrip(".") for name in names]


def read(run: Invocation, finished: Finished) -> Report:
    report = Report(loaded=has_started(finished))
    layout, files = Layout(run.tree), defaultdict[str, list[str]](list)
    for path, blob in run.tree.items():
        if language_of(path) == "java" and layout.role(path) is Role.TEST:
            for name in _classes(path, blob):
                files[name].append(path)
    for path, document in junit.new_reports(run).items():
        if posixpath.basename(path).startswith("TEST-"):
            _name_by_file(document, path, files)
            junit.add_document(document, report)
    report.failed = {test: _FOREIGN_FRAME.sub("", text) for test, text in report.failed.items()}
    if finished.exit_code and report.loaded and not finished.limit:
        errors = errors_in(finished.output) or "The build failed."
        # A project's settings can insist that a failed test fail the build.
        if not report.failed or re.search(r"(?i)compil|crash|non-zero exit", errors):
            report.uncollected[""] = errors
    return junit.concluded(report, finished)


def _name_by_file(document: Element, place: str, files: dict[str, list[str]]) -> None:
    """Two modules may have a class of one name, so the file nearest to the report is taken."""
    own_class = posixpath.basename(place).removeprefix("TEST-").removesuffix(".xml")
    for case in document.iter("testcase"):
        for name in (case.get("classname", ""), own_class):  # the first may be a display name
            outer, *nested = name.split("$")
            if found := files.get(outer):
                file = max(found, key=lambda file: len(posixpath.commonpath([file, place])))
                inner = [outer.rpartition(".")[2], *nested]
                if inner[0] == posixpath.splitext(posixpath.basename(file))[0]:
                    del inner[0]
                case.set("classname", "::".join([file, *inner]))
                break
        case.set("name", case.get("name", "").removesuffix("()"))
