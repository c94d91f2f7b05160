"""A conversation's tool calls, with the skills that they loaded and the files that they edited."""

import posixpath
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from skillbench.agents.external.calls import translated
from skillbench.agents.external.evidence import is_quoted
from skillbench.agents.external.tracing import MAX_RESULT
from skillbench.agents.tools.protocol import INVALID
from skillbench.integrations.otel.conversation import FINISH, Conversation
from skillbench.integrations.otel.spans import AGENT, Json, Span, as_text, objects
from skillbench.integrations.records import decoded
from skillbench.skills.skill import Skill
from skillbench.tasks.trace import Call, ToolName
from skillbench.text import clip, one_line, printable

EDITS = ("write", "edit")
# VS Code's spans say that a tool worked whenever it returned. Only its words tell how it went.
DECLINED = re.compile(r"\s*(The user chose to skip|Applying patch failed|Tool execution denied)")
_EDITED = "files were successfully edited:"
_UNCHANGED = "No changes made"  # Copilot CLI's success, when the new text is the old
_STATED_ROOT = re.compile(r"(?:Current working directory: |following folders:\n- )(/.*\S)")

_ALIASES = {"edit_notebook_file": "edit", "create_new_jupyter_notebook": "write"}
_ARGUMENTS, _RESULT = "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"
_SKILL_NAMES = ("gen_ai.skill.name", "github.copilot.tool.parameters.skill_name")
_PATCHED = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): *(.+?)\s*$", re.MULTILINE)
_REFUSED = re.compile(r"(?i)error|fail|invalid|denied|not exist|not found|unknown|reject|cancel")


class LostSpans(Exception):
    """The model had a tool's result, but the tool's span is missing."""


@dataclass(frozen=True)
class Translator:
    conversation: Conversation
    skills: Sequence[Skill]  # the arm's, on demand
    root: str  # the workspace, as the harness saw it

    def calls(self) -> list[Call]:
        """In the order that they began. Raises `LostSpans`."""
        conversation = self.conversation
        starts = [chat.start for chat in conversation.chats]
        callers = {span.parent for span in conversation.spans if span.operation == AGENT}
        timed = list(self._refused())
        for span in conversation.tools:
            call = self._call(span)
            # A subagent's time is already in its own turns and calls.
            seconds = 0.0 if span.id in callers else span.seconds
            update = {"turn": bisect_right(starts, span.start) - 1, "seconds": seconds}
            timed.append((span.start, call.model_copy(update=update)))
        ordered = sorted(timed, key=lambda pair: pair[0])
        return [call for _, call in ordered if call.tool != FINISH]

    def _call(self, span: Span) -> Call:
        arguments, result = _arguments(span), _result(span)
        call = translated(span.text("gen_ai.tool.name"), arguments, self.root, _ALIASES)
        has_run = call.tool == "run" and "process.exit.code" in span.attributes
        is_ok = has_run or (span.failure is None and not DECLINED.match(result))
        has_edited = call.tool in EDITS and not result.startswith(_UNCHANGED)
        paths = _paths(arguments) if has_edited else []
        if paths and _is_rendered(span):
            listed = f"{result.partition(_EDITED)[2]}\n"
            paths = [path for path in paths if f"{posixpath.normpath(path)}\n" in listed]
            is_ok = is_ok and bool(paths)
        update: Json = {"ok": is_ok, "result": printable(clip(result, MAX_RESULT))}
        if is_ok:
            update |= {"changed": self._inside(paths), "loaded": self._loaded(span, call, result)}
        return call.model_copy(update=update)

    def _inside(self, paths: Sequence[str]) -> list[str]:
        relative = (translated("edit", {"path": p}, self.root).arguments["path"] for p in paths)
        return sorted({printable(str(path)) for path in relative if not str(path).startswith("/")})

    def _loaded(self, span: Span, call: Call, result: str) -> list[str]:
        if call.tool == "skill":
            names = [*map(span.text, _SKILL_NAMES), str(call.arguments.get("name", ""))]
            return [one_line(name) for name in names if name][:1]
        return [skill.name for skill in self.skills if result and is_quoted(skill.body, result)]

    def _refused(self) -> Iterator[tuple[float, Call]]:
        """A call to a tool that doesn't exist, or with the wrong arguments, may have no span."""
        chats = self.conversation.chats
        spanned = {span.text("gen_ai.tool.call.id") for span in self.conversation.tools}
        if "" in spanned:  # with no ids, nothing can be matched
            return
        answers = {
            as_text(part.get("id")): as_text(part.get("response"))
            for chat in chats
            for part in chat.parts("input", "tool_call_response")
        }
        for turn, chat in enumerate(chats):
            for part in chat.parts("output", "tool_call"):
                if (key := as_text(part.get("id"))) in spanned or key not in answers:
                    continue
                name, result = as_text(part.get("name")), printable(clip(answers[key], MAX_RESULT))
                if _REFUSED.search(result[:100]):
                    yield chat.end, Call(tool=INVALID, ok=False, result=result, turn=turn)
                elif _ours(name) in get_args(ToolName):
                    raise LostSpans(f"A call to {one_line(name)} has no span.")


def has_arguments(conversation: Conversation) -> bool:
    """Whether each edit and command has its own, whole."""
    return all(
        isinstance(span.value(_ARGUMENTS), dict) or "*** End Patch" in span.text(_ARGUMENTS)
        for span in conversation.tools
        if span.failure is None and _ours(span.text("gen_ai.tool.name")) in (*EDITS, "run")
    )


def root_of(conversation: Conversation, here: Sequence[str], files: Collection[str]) -> str:
    """Where the workspace was: `here` by one of its names, unless it has moved since."""
    named = [path for span in conversation.tools for path in _paths(_arguments(span))]
    if used := [folder for folder in here if any(p.startswith(f"{folder}/") for p in named)]:
        return used[0]
    if stated := _STATED_ROOT.search(conversation.prompts[0]):  # a model may make its paths up
        return stated[1]
    votes = Counter(
        path[: slash.start()]
        for path in named
        for slash in re.finditer("/", path)
        if path.startswith("/") and path[slash.end() :] in files
    )
    return votes.most_common(1)[0][0] if votes else here[0]


def _ours(name: str) -> str:
    return translated(name, {}, "", _ALIASES).tool


def _arguments(span: Span) -> Json:
    value = span.value(_ARGUMENTS)
    return value if isinstance(value, dict) else {"input": as_text(value)} if value else {}


def _paths(arguments: Json) -> list[str]:
    """One call can edit several files."""
    edits = [arguments, *objects(decoded(arguments.get("replacements")))]
    named = (translated("edit", edit, "").arguments.get("path") for edit in edits)
    patch = as_text(arguments.get("input") or arguments.get("patch"))
    return [path for path in [*named, *_PATCHED.findall(patch)] if path and isinstance(path, str)]


def _is_rendered(span: Span) -> bool:
    return span.text(_RESULT).startswith('{"node":')


def _result(span: Span) -> str:
    """VS Code records most results as a tree of the elements of a prompt."""
    if not (_is_rendered(span) and isinstance(tree := span.value(_RESULT), dict)):
        return span.text(_RESULT) or span.failure or ""
    texts, pending = [], objects([tree.get("node")])
    while pending:
        node = pending.pop()
        texts.append(as_text(node.get("text")))
        pending += reversed(objects(node.get("children")))
    return "".join(texts)
