"""Write a mutant's statement: a sentence, one failing test, and the gist of its error.

Reading the prompt is most of a trial's cost, so of the failing tests, the briefest is shown.
"""

import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

from miners.languages import language_of
from miners.mutate.excerpts import excerpt_of
from skillbench.outline import split_lines
from skillbench.tasks.task import Mutation
from skillbench.tasks.trees import Trees
from skillbench.text import clip, fenced, one_line, printable

MAX_COMPARED = 12  # failing tests
MAX_SOURCE, MAX_ERROR, MAX_LINE = 900, 260, 160  # characters
MAX_ERROR_LINES = 5
MIN_QUOTATION = 8  # characters; a shorter line, such as `break`, gives nothing away

# What a flaw in an example is worth, in characters of statement.
_NO_SOURCE, _NO_MESSAGE, _NO_MENTION, _EACH_STEP_AWAY = 1000, 150, 80, 10

_NOISE = re.compile(
    r"""^\s*(at\ .*(:\d+|\))$ | Use\ -v | Full\ diff | \?\ | \.\.\.Full\ output | note:\ run\ with
          | \[recovered | goroutine\ \d | \[signal\ | stack\ backtrace
          | thread\ .*panicked\ at\ \S+:$
          | \+\s+(where|and)\ .*(=\ <|<(function|bound|built-in|class|module)) | [^\w+-]*$)""",
    re.VERBOSE,
)
_PYTEST = re.compile(r"(?m)(?:^E(?: .*)?$\n?)+")
_DIFF_LEGEND = re.compile(r"(?m)^(- Expected|\+ actual)")  # Jest's, and node's
# pytest numbers a docstring's lines up to the failing example, and then says what that gave.
_DOCTEST = re.compile(r"(?m)^\d+ +>>> .*\n(?:\d+ +\.\.\..*\n)*Expected.*\n(?:.+\n)*")


@dataclass(frozen=True)
class Example:
    """A test that a fault makes fail."""

    test: str  # its id
    path: str  # of the file that defines it; empty if none was found
    source: str
    output: str

    @property
    def statement(self) -> str:
        if not self.source:
            parts = [f"Fix the source code so that the test {one_line(self.test)} passes."]
        else:
            is_typescript = re.search(r"\.[cm]?tsx?$", self.path)
            language = "typescript" if is_typescript else language_of(self.path)
            parts = [f"Fix the source code so that this test in {one_line(self.path)} passes."]
            parts.append(fenced(clip(printable(self.source), MAX_SOURCE), language))
        if error := _gist(self.output):
            parts.append(fenced(error))
        return "\n\n".join(parts) + "\n"


def best_first(failures: Mapping[str, str], trees: Trees, mutation: Mutation) -> list[Example]:
    """`failures` has the nearest test first. One that would quote the right line is left out."""
    name = mutation.function.rpartition(".")[2]
    lines = split_lines(trees.after[mutation.path].text())[mutation.start : mutation.stop]
    gone = {line.strip() for line in lines} - {line.strip() for line in mutation.lines}
    answers = [line for line in gone if len(line) >= MIN_QUOTATION]
    ranked = []
    for step, (test, output) in enumerate(islice(failures.items(), MAX_COMPARED)):
        example = Example(test, *excerpt_of(test, output, trees.before, trees.layout), output)
        cost = len(example.statement) + _EACH_STEP_AWAY * step
        cost += _NO_MENTION * (name not in example.source) + _NO_SOURCE * (not example.source)
        cost += _NO_MESSAGE * (" " not in _gist(output))
        if not any(answer in example.statement for answer in answers):
            ranked.append((cost, step, example))
    return [example for *_, example in sorted(ranked)]


def _gist(output: str) -> str:
    """The first lines of the error's own message, without the calls that led to it."""
    if blocks := _PYTEST.findall(output):  # the last cause comes last
        output = _without_repeats(re.sub(r"(?m)^E", "", blocks[-1]))
    elif blocks := _DOCTEST.findall(output):
        output = re.sub(r"(?m)^\d+ +(?=>>>|\.\.\.)", "", blocks[-1])
    elif "Traceback (most recent call last)" in output:
        output = re.split(r"(?m)^  File .*\n(?:    .*\n)*", output)[-1]
    elif _DIFF_LEGEND.search(output):  # without its context, which would crowd out the changes
        output = re.sub(r"(?m)^  .*\n?", "", output)
    output = re.split(r"(?m)^goroutine \d+ \[", output)[0]
    lines = [line for line in output.splitlines() if not _NOISE.match(line)]
    kept: list[str] = []
    for line in textwrap.dedent("\n".join(lines[:MAX_ERROR_LINES])).splitlines():
        line = re.sub(r"^AssertionError: (?=assert)|^(\w+\.)+(?=[A-Z]\w*(:|$))", "", line)
        line = line if len(line) <= MAX_LINE else line[: MAX_LINE - 3] + "..."
        if sum(map(len, [*kept, line])) > MAX_ERROR:
            break
        kept.append(line)
    return "\n".join(kept)


def _without_repeats(error: str) -> str:
    """pytest follows a comparison with a diff, which is news only if the values were cut short."""
    first, *rest = error.splitlines() or [""]
    if not re.match(r"\s*(AssertionError: )?assert .* == ", first):
        return error
    wanted = r"\s*\+ +(where|and) " + (
        r"|\s*([-+]( |$)|At index|\{.* != )" if "..." in first else ""
    )
    return "\n".join([first, *(line for line in rest if re.match(wanted, line))])
