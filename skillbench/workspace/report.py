"""What a test run showed, in the same form for every runner."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from skillbench.text import one_line, printable
from skillbench.workspace.process import Limit

_ERROR_LINE = re.compile(
    r"^E  +[\w.]*(Error|Exception|Warning)\b|error(\[\w+\])?:|Error: |^ *Cannot find |\.go:\d+"
)
_VOLATILE = [
    (re.compile(r"\b0x[0-9a-fA-F]{6,16}\b|\b0x[0-9a-f]*\.\.\.[0-9a-f]*"), "0x..."),
    (re.compile(r"(?<=\.\.\.)[0-9a-fx]{3,14}(?=>)"), ""),  # an address that pytest cut short
    (re.compile(r"\bid='\d{9,}'"), "id='...'"),  # a mock's
    (re.compile(r"/pytest-of-\w+/pytest-\d+"), ""),
    (re.compile(r"(?<=/)tmp[a-z0-9_]{8}(?![a-z0-9_])"), "tmp..."),
    (re.compile(r"\b(127\.0\.0\.1|localhost)(:|', )\d{5}\b"), r"\1\2..."),
    (re.compile(r"(?i)\b(in|took|after|elapsed:?) \d+\.\d+ ?(s|ms|secs?|seconds)\b"), r"\1 ...s"),
    (re.compile(r"(?:\.\./|/)[^\s'\":]*/python3[\w.]*/(?:[a-z]+-packages/)?"), "<python>/"),
    (re.compile(r"/[^\s'\":]*/environments/[0-9a-f]{20}/bin/"), "<python>/"),
    (re.compile(r"^ +at .*(node:|/node_modules/|<anonymous>\)).*\n?", re.MULTILINE), ""),
    (re.compile(r"(?<=^thread ')(.*') \(\d+\)", re.MULTILINE), r"\1"),  # Rust's thread ids
    (re.compile(r"^ +[~^]+\n", re.MULTILINE), ""),  # underlining, which only some Pythons print
    (re.compile(r"[ \t]+$", re.MULTILINE), ""),
]


@dataclass
class Report:
    passed: set[str] = field(default_factory=set)
    skipped: dict[str, str] = field(default_factory=dict)  # id -> why; xfailed and xpassed too
    failed: dict[str, str] = field(default_factory=dict)  # id -> why
    uncollected: dict[str, str] = field(default_factory=dict)  # file or folder -> why
    foreign: dict[str, str] = field(default_factory=dict)  # package -> the copy imported instead
    absent: str | None = None  # why tests may be missing, from a runner that can't say which
    loaded: bool = False  # the runner started
    session: bool = False  # it got past its own options and set-up, such as conftest files
    setup_failed: bool = False  # the user's set-up command did
    finished: bool = False
    interrupted: str | None = None  # the test that was running when the process ended
    limit: Limit | None = None
    exit_code: int = 0
    output: str = ""
    seconds: float = 0.0

    @classmethod
    def parse(cls, lines: Iterable[str]) -> "Report":
        """Read the events that our own reporters write, one JSON object to a line."""
        report = cls()
        for line in lines:
            try:
                event = json.loads(line)
                report._add(event["event"], str(event.get("id")), str(event.get("text", "")))
            except (ValueError, KeyError, TypeError, RecursionError):
                continue  # a killed process leaves half a line
        return report

    def settle(self, folder: str, wanted: Callable[[str], bool]) -> None:
        """Keep the `wanted` ids, with `folder` before them. Of two outcomes, the worse stands."""

        def rename(name: str) -> str:
            return f"{folder}/{name}" if folder and name not in ("", ".") else name

        if self.interrupted is not None:
            self.failed.setdefault(self.interrupted, "The test hung or ended the process.")
            self.interrupted = rename(self.interrupted)
        worse = self.failed.keys() | self.skipped.keys()
        self.passed = {rename(test) for test in self.passed - worse if wanted(test)}
        self.skipped = {
            rename(t): why for t, why in self.skipped.items() if wanted(t) and t not in self.failed
        }
        self.failed = {rename(test): why for test, why in self.failed.items() if wanted(test)}
        self.uncollected = {rename(path): why for path, why in self.uncollected.items()}

    def _add(self, event: str, name: str, text: str) -> None:
        match event:
            case "passed":
                self.passed.add(name)
            case "failed" | "skipped" | "uncollected" | "foreign":
                getattr(self, event).setdefault(name, text)
            case "loaded" | "session" | "finished":
                setattr(self, event, True)
            case "start" | "end":
                self.interrupted = name if event == "start" else None

    @property
    def seen(self) -> set[str]:
        return self.passed | self.skipped.keys() | self.failed.keys()

    def failure(self, test_id: str) -> str | None:
        """Why a test failed or could not be imported. None if it passed, skipped or is absent."""
        if test_id in self.seen:
            return self.failed.get(test_id)
        for holder, text in self.uncollected.items():
            if holder in ("", ".") or test_id.startswith((holder + "::", holder + "/")):
                return text
        return self.output if self.loaded and not self.session else self.absent

    def all_complaints(self) -> str:
        texts = (
            text for part in (self.uncollected, self.failed, self.skipped) for text in part.values()
        )
        return "\n".join(dict.fromkeys([*texts, "" if self.finished else self.output]))

    def complaint(self) -> str:
        """The most telling line of a run that went wrong."""
        if self.limit:
            return f"the {self.limit} limit was reached"
        text = next(iter((self.uncollected or self.failed).values()), self.output)
        lines = [line for line in text.splitlines() if line.strip()]
        errors = list(filter(_ERROR_LINE.search, lines))
        # Python puts the cause last, and the others first.
        telling = errors[-1:] if "Traceback" in text or "\nE  " in text else errors[:1]
        return one_line((telling or lines[-1:] or ["no output"])[0].removeprefix("E "))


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
