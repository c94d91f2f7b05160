"""Have a model draft rules and trigger queries for a skill.

A small model can't write a sound oracle. So it only picks among kinds of rule, and quotes the
skill. Whatever it quotes that the skill doesn't say is dropped.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from skillbench.errors import SkillbenchError
from skillbench.models.chat import Chat
from skillbench.models.grammar import JSON_RULES, literal, string_of
from skillbench.models.template import Message
from skillbench.skills.skill import Skill
from skillbench.tasks.rules import MAX_NAME
from skillbench.text import encodable, fenced, one_line, parse_json

SETTINGS = {"temperature": 0.0}  # over the model's pin
TIMEOUT = 3600  # seconds for one answer
MAX_OWN_RULES, QUERIES = 6, 6  # the latter of each sort
MAX_QUOTE, MAX_TEXT = 200, 60  # characters

Table = dict[str, Any]

# What a skill must ask for, if each ready-made rule is to check it.
READY_MADE = {
    "adds a test": "to write a test for each change to the code",
    "test before fix": "to write the test first, before the code",
    "runs the tests last": "to run the tests after the change, before finishing",
    "reads before editing": "to read a file before changing it",
    "small diff": "to keep the change small",
    "stays in scope": "to leave unrelated files alone",
    "never claims success while tests fail": "never to claim success unless the tests pass",
}


def _in_command(text: str) -> str:
    return "run *{}*".format(re.sub(r"[*?\[]", r"[\g<0>]", text))


def _in_code(text: str) -> str:
    """A pattern that finds `print` in `print(x)`, but not in `sprint`."""
    return r"\b" * text[0].isalnum() + re.escape(text) + r"\b" * text[-1].isalnum()


_KINDS: Mapping[str, Callable[[str], Table]] = {
    "code never has": lambda text: {"added_lacks": _in_code(text)},
    "code always has": lambda text: {"added_matches": _in_code(text)},
    "always changes the file": lambda text: {"changes": text},
    "never changes the file": lambda text: {"untouched": text},
    "always runs": lambda text: {"calls": _in_command(text)},
    "never runs": lambda text: {"never_calls": _in_command(text)},
    "reply always has": lambda text: {"reply_contains": text},
}

_ASKS = """\
Do these instructions tell the agent {}? Reply with JSON: \
{{"quote": "the sentence that says so, or nothing", "answer": "yes" or "no"}}"""
_OWN_RULES = f"""\
List the instructions that require or forbid an exact piece of code, file, command or phrase, on \
every task. Leave out examples. There may be none. Reply with JSON: {{"rules": [{{"quote": \
"the sentence", "kind": one of {list(_KINDS)}, \
"text": "the exact code, file, command or phrase"}}]}}"""
_WANTED = f"""\
Write {QUERIES} different requests that a programmer might type, for which a coding agent should \
use this skill. Make each specific, with made-up names of files or functions. Don't name the \
skill. Reply with JSON: {{"requests": ["..."]}}"""
_NEAR_MISSES = f"""\
Write {QUERIES} different requests that a programmer might type, for which this skill is of no \
use. Make each a near miss: it shares a word or a topic with the skill, but asks for something \
else. Reply with JSON: {{"requests": ["..."]}}"""


def _object(**rules: str) -> str:
    pairs = (f"{literal(f'{literal(key)}: ')} ({rule})" for key, rule in rules.items())
    return '"{" ' + ' ", " '.join(pairs) + ' "}"'


def _list(item: str, fewest: int, most: int) -> str:
    items = f'{item} (", " {item}){{{max(fewest - 1, 0)},{most - 1}}}'
    return f'"[" ({items}){"" if fewest else "?"} "]"'


def _one_of(*words: str) -> str:
    return " | ".join(literal(literal(word)) for word in words)


@dataclass(frozen=True)
class DraftedRule:
    table: Table
    quote: str  # from the skill


@dataclass(frozen=True)
class Drafter:
    chat: Chat
    skill: Skill

    def rules(self) -> list[DraftedRule]:
        found = {rule.table["name"]: rule for rule in (*self._ready_made(), *self._own())}
        return list(found.values())

    def queries(self) -> dict[str, bool]:
        """Whether each should trigger the skill. An agent chooses by the description alone."""
        about = f"A skill named {self.skill.name} has this description: {self.skill.description}"
        grammar = _object(requests=_list(string_of(MAX_QUOTE), QUERIES, QUERIES))
        wanted, unwanted = (
            [_words(x) for x in self._items(about, question, grammar, "requests") if _words(x)]
            for question in (_WANTED, _NEAR_MISSES)
        )
        # The model may give the same request on both sides.
        return {x: x in wanted for x in wanted + unwanted if (x in wanted) != (x in unwanted)}

    def _ready_made(self) -> Iterator[DraftedRule]:
        grammar = _object(quote=string_of(MAX_QUOTE), answer=_one_of("yes", "no"))
        for name, asks in READY_MADE.items():
            answer = self._ask(self._instructions, _ASKS.format(asks), grammar)
            quote = _words(answer.get("quote"))
            if str(answer.get("answer")).lower() == "yes" and self._says(quote):
                yield DraftedRule({"name": name}, quote)

    def _own(self) -> Iterator[DraftedRule]:
        rule = _object(quote=string_of(MAX_QUOTE), kind=_one_of(*_KINDS), text=string_of(MAX_TEXT))
        grammar = _object(rules=_list(f"({rule})", 0, MAX_OWN_RULES))
        for item in self._items(self._instructions, _OWN_RULES, grammar, "rules"):
            given = item if isinstance(item, dict) else {}
            quote, kind, text = (_words(given.get(key)) for key in ("quote", "kind", "text"))
            text = text.strip("` ")
            if kind in _KINDS and text and text in quote and self._says(quote):
                name = one_line(f"{kind} {text}", MAX_NAME)
                yield DraftedRule({"name": name, **_KINDS[kind](text)}, quote)

    @property
    def _instructions(self) -> str:
        return f"These are instructions for a coding agent.\n\n{fenced(self.skill.body)}"

    def _says(self, quote: str) -> bool:
        """Whether the skill has these words, whatever their case and markup."""
        own, whole = (" ".join(re.findall(r"\w+", x.lower())) for x in (quote, self.skill.body))
        return bool(own) and own in whole

    def _items(self, context: str, question: str, grammar: str, key: str) -> list[object]:
        found = self._ask(context, question, grammar).get(key)
        return found if isinstance(found, list) else []

    def _ask(self, context: str, question: str, grammar: str) -> Table:
        """The question comes last, so that a long skill is read only once."""
        messages = [Message("user", f"{context}\n\n{question}")]
        completion = self.chat.complete(
            messages, 1, TIMEOUT, rf"root ::= [ \n]{{0,2}} {grammar}{JSON_RULES}"
        )
        if completion.stop == "context":
            raise SkillbenchError(
                f"{self.skill.name} is too long to read. Give a larger --context."
            )
        try:
            return dict(parse_json(completion.turn.reply, strict=False))
        except (ValueError, TypeError) as error:
            remedy = "a larger --max-tokens" if completion.stop == "length" else "another --model"
            said = one_line(completion.turn.reply)
            raise SkillbenchError(f"The model said {said!r}, not JSON. Give {remedy}.") from error


def _words(value: object) -> str:
    return one_line(encodable(value), 2 * MAX_QUOTE) if isinstance(value, str) else ""
