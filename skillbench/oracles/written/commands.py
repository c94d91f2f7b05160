"""What an agent's shell command does: whether it runs the tests, and which files it shows."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile, groupby

Words = list[str]

_RUNNERS = re.compile(r"py\.?test|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|nextest")
# These run the tests when they are given a target such as `test`.
_TASK_RUNNERS = re.compile(
    r"go|cargo|p?npm|yarn|bun|deno|make|just|task|mvnw?|gradlew?|rake|rails|dotnet|mix|hatch|pdm"
    r"|node|tsx|manage\.py"
)
_TARGETS = re.compile(r"(--)?test([:-]\S+)?|make (tests|check)|npm t|run tests")
_SCRIPTS = re.compile(r"(run[_-]?)?test\w*\.(py|sh)")
# These may start another program, which is named by one of their arguments.
_LAUNCHERS = re.compile(
    r"python[\d.]*|uvx?|poetry|pipenv|pdm|hatch|npx|p?npm|yarn|bunx?|bundle|cargo|coverage"
    r"|env|time|timeout|(ba)?sh"
)
_RUNS_NOTHING = {"install", "add", "remove", "show", "--version", "--help", "-h", "--co"}
_RUNS_NOTHING |= {"--collect-only"}
_OTHER_CHECKS = re.compile(r"[tn]ox (-e|-s) ?(lint|style|docs|typ\w+|mypy)\b")
_VIEWERS = {"cat", "head", "tail", "sed", "nl", "less", "more", "bat"}
_HEREDOC = re.compile(r"(?ms)<<-?\s*(['\"]?)(\w+)\1([^\n]*)\n.*?^\s*\2$")


def runs_tests(command: str) -> bool:
    return any(
        _runs_tests(words)
        for words in _simple_commands(command)
        if _RUNS_NOTHING.isdisjoint(words) and not _OTHER_CHECKS.search(" ".join(words))
    )


def _runs_tests(words: Words) -> bool:
    names = list(map(posixpath.basename, words))
    for at, name in enumerate(names if _LAUNCHERS.fullmatch(names[0]) else names[:1]):
        before = names[at - 1] if at else "sh"
        if _RUNNERS.fullmatch(name) and before != "--with":
            return True
        if _SCRIPTS.fullmatch(name) and _LAUNCHERS.fullmatch(before):
            return True
        pairs = map(" ".join, zip(names[at:], words[at + 1 :], strict=False))
        if _TASK_RUNNERS.fullmatch(name) and any(map(_TARGETS.fullmatch, [*words[at:], *pairs])):
            return True
    return False


def shows_file(command: str, path: str) -> bool:
    """The command may have changed its folder, so it need only name the end of `path`."""
    return any(
        f"/{path}".endswith("/" + re.sub(r"^(/sandbox/tree/|(\.\.?/)+)", "", word))
        for program, *arguments in _simple_commands(command)
        if posixpath.basename(program) in _VIEWERS and not {"-i", ">", ">>"} & set(arguments)
        for word in arguments
    )


def _simple_commands(command: str) -> Iterator[Words]:
    """Each program with its arguments, including those in `sh -c`. Bad quoting gives none."""
    lexer = shlex.shlex(_HEREDOC.sub(r"\3", command).replace("\\\n", " "), None, True, ";&|()<>\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    with suppress(ValueError):
        for is_operator, group in groupby(
            lexer, lambda word: bool(re.fullmatch(r"[;&|()\n]+", word))
        ):
            words = [] if is_operator else list(dropwhile(re.compile(r"\w+=").match, group))
            if words[2:] and words[0].endswith("sh") and re.fullmatch(r"-\w*c", words[1]):
                yield from _simple_commands(words[2])
            elif words:
                yield words
