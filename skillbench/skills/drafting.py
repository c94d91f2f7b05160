"""Have a model draft rules and trigger queries for a skill.

A small model can't write a sound oracle. So it only answers narrow questions: whether the skill
asks for a ready-made rule, and what it asks about each command, file or piece of code that it
names. An answer counts only if the skill's own words bear it out.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from markdown_it import MarkdownIt

from skillbench.errors import SkillbenchError
from skillbench.models.chat import Chat
from skillbench.models.grammar import JSON_RULES, literal, string_of
from skillbench.models.template import Message
from skillbench.skills.skill import Skill
from skillbench.tasks.rules import MAX_NAME
from skillbench.text import encodable, fenced, one_line, parse_json

SETTINGS = {"temperature": 0.0}  # over the model's pin
TIMEOUT = 3600  # seconds for one answer
MAX_NAMES, QUERIES = 20, 6  # the latter of each sort
MAX_QUOTE = 200  # characters

Table = dict[str, Any]

# For each ready-made rule: what a skill must ask for, and a word that such a sentence would have.
READY_MADE = {
    "adds a test": ("write tests for its changes", "test|spec"),
    "test before fix": ("write the test first, before the code", "test|spec|tdd"),
    "runs the tests last": ("run the tests before it finishes", "test|suite|verif|pass"),
    "reads before editing": ("read the code before changing it", "read|understand|look|study"),
    "small diff": ("keep its change small", "small|minim|least|simpl|tiny|short|focus"),
    "stays in scope": (
        "avoid changes that the task doesn't need",
        "scope|unrelated|only|beyond|other|extra|refactor|minim",
    ),
    "never claims success while tests fail": (
        "avoid claiming success when tests fail",
        "claim|success|honest|report|done|complet|finish",
    ),
}

_FILE = r"[\w/.-]{2,50}\.(?:md|rst|txt|toml|json|ya?ml|lock)"
_PATH = re.compile(r"[\w*-]*[./][\w/.*-]*|[A-Z]\w+file")
_COMMAND = re.compile(r"(?!(import|from|except|as|var|assert) )[a-z][\w-]* [\w ./:-]+")
_VERB = re.compile(
    r"(?i)\b(?:(?P<run>run|execut|invok)|(?P<read>read|open|consult)"
    r"|(?P<change>edit|chang|modif|updat|touch|commit)|(?P<add>writ|add|includ|put|leav)"
    r"|(?P<use>us|call))(?:e|y|[nty]?ing)?\b"
)
# Code in backticks, or a file's name.
_NAME = re.compile(rf"`([^`]{{2,60}})`|(?<![\w/.-])({_FILE})\b")
_SENTENCE = re.compile(r"(?:`[^`]*`|[^.!?]|[.!?](?!\s))+[.!?]?")
_ALWAYS = re.compile(r"(?i)^(?!.*\b(if|unless)\b).*\b(always|must|every|each|before)\b")
_NEVER = re.compile(r"(?i)\b(never|no|not|don.t|avoid)\b")

_ASKS = """\
Do these instructions want the agent to {}, in these words or others? Reply with JSON, with the \
closest sentence of the instructions as "quote", and then "yes" or "no" as "answer"."""
_IS_REQUIRED = """\
What does that instruction say about `{}`? Reply with JSON: {{"says": "in a few words", \
"answer": "required", "forbidden" or "optional"}}"""
_WANTED = f"""\
Write {QUERIES} different requests that a programmer might type, for which a coding agent should \
use this skill. Make each specific, with made-up names of files or functions. Don't name the \
skill. Reply with JSON: {{"requests": ["..."]}}"""
_EXAMPLE = "Add a page where customers can review products"
_NEAR_MISSES = f"""\
Write {QUERIES} different requests that a programmer might type, which have nothing to do with \
this skill, but happen to use one word of its description in another sense. For a skill that \
reviews code, one would be "{_EXAMPLE}". Reply with JSON: {{"requests": ["..."]}}"""


def _object(**rules: str) -> str:
    pairs = (f"{literal(f'{literal(key)}: ')} ({rule})" for key, rule in rules.items())
    return '"{" ' + ' ", " '.join(pairs) + ' "}"'


def _list(item: str, length: int) -> str:
    return f'"[" {item} (", " {item}){{{length - 1}}} "]"'


def _one_of(*words: str) -> str:
    return " | ".join(literal(literal(word)) for word in words)


class NoAnswer(SkillbenchError):
    """The model could not answer one question."""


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
        grammar = _object(requests=_list(string_of(MAX_QUOTE), QUERIES))
        wanted, unwanted = (
            [_words(x) for x in self._items(about, question, grammar, "requests") if _words(x)]
            for question in (_WANTED, _NEAR_MISSES)
        )
        # A small model may copy our example, or give the same request on both sides.
        unwanted = [x for x in unwanted if not x.startswith(_EXAMPLE)]
        return {x: x in wanted for x in wanted + unwanted if (x in wanted) != (x in unwanted)}

    def _ready_made(self) -> Iterator[DraftedRule]:
        grammar = _object(quote=string_of(MAX_QUOTE), answer=_one_of("yes", "no"))
        for name, (asks, words) in READY_MADE.items():
            answer = self._ask(self._instructions, _ASKS.format(asks), grammar)
            quote = _words(answer.get("quote"))
            is_borne_out = self._says(quote) and re.search(rf"(?i)\b({words})", quote)
            if str(answer.get("answer")).lower() == "yes" and is_borne_out:
                yield DraftedRule({"name": name}, quote)

    def _own(self) -> Iterator[DraftedRule]:
        words = {"required": _ALWAYS, "forbidden": _NEVER}
        grammar = _object(says=string_of(MAX_QUOTE), answer=_one_of(*words, "optional"))
        sentences = _names_in(self.skill.body)
        rules = {text: _rules_about(text, sentence) for text, sentence in sentences.items()}
        for text in [text for text in rules if any(rules[text])][:MAX_NAMES]:
            sentence, (requiring, forbidding) = sentences[text], rules[text]
            context = f"This is an instruction for a coding agent: {sentence}"
            reply = self._ask(context, _IS_REQUIRED.format(text), grammar)
            answer = str(reply.get("answer")).lower()
            rule = forbidding if answer == "forbidden" else requiring
            if rule and answer in words and words[answer].search(sentence):
                yield DraftedRule(rule, sentence)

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
            raise NoAnswer(f"{self.skill.name} is too long to read. Give a larger --context.")
        try:
            return dict(parse_json(completion.turn.reply, strict=False))
        except (ValueError, TypeError) as error:
            remedy = "a larger --max-tokens" if completion.stop == "length" else "another --model"
            said = one_line(completion.turn.reply)
            raise NoAnswer(f"The model said {said!r}, not JSON. Give {remedy}.") from error


def _rules_about(text: str, sentence: str) -> tuple[Table, Table]:
    """The rules that require and forbid `text`. One is empty if we can't tell what to check.

    A small model takes everything for a command, so the last verb before the text decides.
    """

    def rule(verb: str, **keys: object) -> Table:
        return {"name": one_line(f"{verb} {text}", MAX_NAME), **keys}

    glob = re.sub(r"[*?\[]", r"[\g<0>]", text)
    # These find `rm` and `print` in `rm a` and `print(x)`, but not in `format` or `sprint`.
    command = [f"run {glob}*", f"run *[ ;&|(/]{glob}*"]
    code = r"\b" * text[0].isalnum() + re.escape(text) + r"\b" * text[-1].isalnum()
    place = f"`{text}" if f"`{text}" in sentence else text
    verbs = [match.lastgroup for match in _VERB.finditer(sentence.partition(place)[0])]
    verb, is_path = (verbs or ["use"])[-1], bool(_PATH.fullmatch(text))
    is_file = bool(re.fullmatch(rf"{_FILE}|\S+/", text))  # and surely not code, as `os.path` is
    if verb == "run" or (verb == "use" and _COMMAND.fullmatch(text)):
        required = rule("runs", calls=f"run *{glob}*") if verb == "run" else {}
        return required, rule("never runs", never_calls=command)
    if verb == "read" and is_path:
        reading = f"read|run *{glob}*"
        return rule("reads", calls=reading), rule("never reads", never_calls=reading)
    if (verb == "change" and is_path) or (verb == "add" and is_file):
        return rule("changes", changes=text), rule("never changes", untouched=text)
    if verb == "add":
        return rule("adds", added_matches=code), rule("never adds", added_lacks=code)
    if verb != "use" or is_file:
        return {}, {}
    # A lone word may be a command, as `sudo` is, or code, as `print` is.
    also = {"never_calls": command} if re.fullmatch(r"[a-z-]+", text) else {}
    return {}, rule("never uses", added_lacks=code, **also)


def _names_in(body: str) -> dict[str, str]:
    """The first sentence that gives an order about each command, file or piece of code."""
    found: dict[str, str] = {}
    for block in MarkdownIt().parse(body):
        for sentence in map(_words, _SENTENCE.findall(block.content * (block.type == "inline"))):
            for code, file in _NAME.findall(sentence) if _is_order(sentence) else ():
                if text := (code or file).strip():
                    found.setdefault(text, sentence)
    return found


def _is_order(sentence: str) -> bool:
    return bool(_ALWAYS.search(sentence) or _NEVER.search(sentence))


def _words(value: object) -> str:
    return one_line(encodable(value), 2 * MAX_QUOTE) if isinstance(value, str) else ""
