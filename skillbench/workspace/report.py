"""What a test run showed, in the same form for every runner."""

import re
from collections.abc import Callable, Iterable, Set
from contextlib import suppress
from dataclasses import dataclass, field

from skillbench.text import one_line, parse_json, printable
from skillbench.workspace.process import Limit

_ERROR_LINE = re.compile(
    r"^E  +[\w.]*(Error|Exception|Warning)\b|error(\[\w+\])?:|(Error|Exception): |^ *Cannot find "
    r"|\.go:\d+|\([\w:.]*(Error|Exception)\)|: (command )?not found$"
    r"|^\[ERROR\] \S.*[^:\s]\s*$"  # Maven's, but not its headings
)
_TRACEBACK_END = re.compile(r"(?m)^Traceback \(most recent.*\n(?:\s.*\n)+(\S.*)")
# What differs between two runs of the same test, and what to put in its place.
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

HUNG = "The test hung or ended the process."


@dataclass
class Report:
    """One run of tests. A test is known by its id, such as `tests/test_a.py::test_f`."""

    passed: set[str] = field(default_factory=set)
    skipped: dict[str, str] = field(default_factory=dict)  # id -> why; xfailed and xpassed too
    failed: dict[str, str] = field(default_factory=dict)  # id -> why
    uncollected: dict[str, str] = field(default_factory=dict)  # file or folder -> why
    foreign: dict[str, str] = field(default_factory=dict)  # package -> its copy outside the tree
    redacted: set[str] = field(default_factory=set)  # ids that held a secret, and so select no test
    absent: str | None = None  # why tests may be missing, from a runner that can't say which
    loaded: bool = False  # the runner started
    session: bool = False  # it got past its options and its own set-up, such as conftest files
    setup_failed: bool = False  # the `tests.setup` command failed, so no test ran
    finished: bool = False  # the runner reached its end
    interrupted: str | None = None  # the test that was running when the process ended
    limit: Limit | None = None
    exit_code: int = 0
    others_failed: bool = False  # tests failed that ran only because they share a file
    output: str = ""
    seconds: float = 0.0
    slowest: float = 0.0  # the processor time of the slowest test, if the runner tells it
    notes: str = ""  # on what each test did, if the run was watched; see `coverage.py`

    @classmethod
    def parse(cls, lines: Iterable[str]) -> "Report":
        """Read the events that our own reporters write, one JSON object to a line."""
        report = cls()
        for line in lines:
            with suppress(ValueError, KeyError, TypeError):  # a killed process leaves half a line
                event = parse_json(line)
                report._add(event["event"], str(event.get("id")), str(event.get("text", "")))
        return report

    def normalize(self, folder: str, wanted: Callable[[str], bool]) -> None:
        """Keep the `wanted` tests, put `folder` before each id, and give each its worst outcome."""

        def rename(name: str) -> str:
            return f"{folder}/{name}" if folder and name not in ("", ".") else name

        if self.interrupted is not None:
            self.failed.setdefault(self.interrupted, HUNG)
            self.interrupted = rename(self.interrupted)
        self.others_failed = not all(map(wanted, self.failed))
        passed = self.passed - self.failed.keys() - self.skipped.keys()
        skipped = {test: why for test, why in self.skipped.items() if test not in self.failed}
        self.passed = {rename(test) for test in passed if wanted(test)}
        self.skipped = {rename(test): why for test, why in skipped.items() if wanted(test)}
        self.failed = {rename(test): why for test, why in self.failed.items() if wanted(test)}
        self.uncollected = {rename(path): why for path, why in self.uncollected.items()}

    def redact_ids(self, redact: Callable[[str], str], keep: Set[str]) -> None:
        """A test may be parametrized on a secret, and ids are written to files."""
        names = {test: redact(test) for test in self.seen - keep}
        self.redacted = {name for test, name in names.items() if name != test}
        self.failed = {names.get(test, test): why for test, why in self.failed.items()}
        self.skipped = {names.get(test, test): why for test, why in self.skipped.items()}
        self.passed = {names.get(test, test) for test in self.passed} - self.failed.keys()

    def _add(self, event: str, name: str, text: str) -> None:
        match event:
            case "passed":
                self.passed.add(name)
            case "failed" | "skipped" | "uncollected" | "foreign":
                getattr(self, event).setdefault(name, text)
            case "loaded" | "session" | "finished":
                setattr(self, event, True)
            case "slowest":
                self.slowest = float(text)
            case "notes":
                self.notes = text
            case "start" | "end":
                self.interrupted = name if event == "start" else None

    @property
    def seen(self) -> set[str]:
        return self.passed | self.skipped.keys() | self.failed.keys()

    @property
    def is_green(self) -> bool:
        """Whether the test command succeeded, as its user would see it."""
        return self.finished and not (self.exit_code or self.failed or self.uncollected)

    @property
    def is_clean(self) -> bool:
        """Whether tests ran and none failed, whatever else the command checks, such as coverage."""
        return self.finished and bool(self.passed) and not (self.failed or self.uncollected)

    @property
    def progress(self) -> tuple[int, bool, int]:
        """How far the run got, to compare with another of the same tests."""
        return len(self.passed), self.session, len(self.seen)

    def failure(self, test_id: str) -> str | None:
        """Why a test failed or could not be imported. None if it passed, skipped or is absent."""
        if test_id in self.seen:
            return self.failed.get(test_id)
        for holder, text in self.uncollected.items():
            if holder in ("", ".") or test_id.startswith((holder + "::", holder + "/")):
                return text
        return self.output if self.loaded and not self.session else self.absent

    def all_complaints(self) -> str:
        """Every distinct error and reason for skipping, and the output if the run broke off."""
        texts = [*self.uncollected.values(), *self.failed.values(), *self.skipped.values()]
        return "\n".join(dict.fromkeys([*texts, "" if self.finished else self.output]))

    def complaint(self) -> str:
        """The most telling line of a run that went wrong."""
        if self.limit:
            return f"the {self.limit} limit was reached"
        text = next(iter((self.uncollected or self.failed).values()), self.output)
        lines = [line for line in text.splitlines() if line.strip()]
        errors = list(filter(_ERROR_LINE.search, lines))
        if errors and "\nE  " in text:  # Python prints the cause last
            line = errors[-1]
        elif raised := _TRACEBACK_END.findall(text):
            line = raised[-1]
        elif errors:
            line = errors[0]
        else:
            line = lines[-1] if lines else "no output"
        return one_line(line.removeprefix("E "))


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
