"""What a test run showed, taken from our plugin's events and never from console text."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from skillbench.text import one_line, printable
from skillbench.workspace.process import Limit

_ERROR_LINE = re.compile(r"^E  +[\w.]*(Error|Exception|Warning)\b|error:")
_VOLATILE = [
    (re.compile(r"\b0x[0-9a-fA-F]{6,16}\b|\b0x[0-9a-f]*\.\.\.[0-9a-f]*"), "0x..."),
    (re.compile(r"(?<=\.\.\.)[0-9a-fx]{3,14}(?=>)"), ""),  # an address that pytest cut short
    (re.compile(r"\bid='\d{9,}'"), "id='...'"),  # a mock's
    (re.compile(r"/pytest-of-\w+/pytest-\d+"), ""),
    (re.compile(r"(?<=/)tmp[a-z0-9_]{8}(?![a-z0-9_])"), "tmp..."),
    (re.compile(r"\b(127\.0\.0\.1|localhost)(:|', )\d{5}\b"), r"\1\2..."),
    (re.compile(r"(?i)\b(in|took|after|elapsed:?) \d+\.\d+ ?(s|ms|secs?|seconds)\b"), r"\1 ...s"),
    (re.compile(r"(?:\.\./|/)[^\s'\":]*/python3[\w.]*/(?:[a-z]+-packages/)?"), "<python>/"),
    (re.compile(r"^ +[~^]+\n", re.MULTILINE), ""),  # underlining, which only some Pythons print
    (re.compile(r"[ \t]+$", re.MULTILINE), ""),
]


@dataclass
class Report:
    passed: set[str] = field(default_factory=set)
    skipped: set[str] = field(default_factory=set)  # xfailed and xpassed too
    failed: dict[str, str] = field(default_factory=dict)  # id -> why
    uncollected: dict[str, str] = field(default_factory=dict)  # file or folder -> why
    foreign: dict[str, str] = field(default_factory=dict)  # package -> the copy imported instead
    loaded: bool = False  # pytest started
    session: bool = False  # it got past conftest files and its own options
    finished: bool = False
    interrupted: str | None = None  # the test that was running when the process ended
    limit: Limit | None = None
    output: str = ""
    seconds: float = 0.0

    @classmethod
    def parse(cls, lines: Iterable[str]) -> "Report":
        report = cls()
        for line in lines:
            try:
                event = json.loads(line)
                report._add(event["event"], str(event.get("id")), str(event.get("text")))
            except (ValueError, KeyError, TypeError, RecursionError):
                continue  # a killed process leaves half a line
        if report.interrupted is not None:
            report.failed.setdefault(report.interrupted, "The test hung or ended the process.")
        report.skipped -= report.failed.keys()
        report.passed -= report.failed.keys() | report.skipped
        return report

    def _add(self, event: str, name: str, text: str) -> None:
        match event:
            case "passed":
                self.passed.add(name)
            case "skipped":
                self.skipped.add(name)
            case "failed" | "uncollected" | "foreign":
                getattr(self, event).setdefault(name, text)
            case "loaded" | "session" | "finished":
                setattr(self, event, True)
            case "start" | "end":
                self.interrupted = name if event == "start" else None

    @property
    def seen(self) -> set[str]:
        return self.passed | self.skipped | self.failed.keys()

    def failure(self, test_id: str) -> str | None:
        """Why a test failed or could not be imported. None if it passed, skipped or is absent."""
        if test_id in self.seen:
            return self.failed.get(test_id)
        for holder, text in self.uncollected.items():
            if holder in ("", ".") or test_id.startswith((holder + "::", holder + "/")):
                return text
        return self.output if self.loaded and not self.session else None

    def complaint(self) -> str:
        """The most telling line of a run that went wrong."""
        if self.limit:
            return f"the {self.limit} limit was reached"
        text = next(iter((self.uncollected or self.failed).values()), self.output)
        lines = [line for line in text.splitlines() if line.strip()]
        errors = list(filter(_ERROR_LINE.search, lines))
        return one_line((errors or lines or ["no output"])[-1].removeprefix("E "))


def repeatable(text: str, folders: dict[str, str]) -> str:
    """Strip what changes from run to run. `folders` maps real paths to their stand-ins."""
    for folder, name in folders.items():
        text = text.replace(folder, name)
    for pattern, replacement in _VOLATILE:
        text = pattern.sub(replacement, text)
    return printable(text).strip()


def agreed(versions: list[str]) -> str:
    """The first version of a text, with the words blanked that differ in the others."""
    first, *others = (re.split(r"([\w.]+)", version) for version in versions)
    others = [words for words in others if len(words) == len(first)]
    return "".join(
        word if all(words[index] == word for words in others) else "..."
        for index, word in enumerate(first)
    )
