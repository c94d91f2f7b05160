"""A conversation's tool calls, with the skills that they loaded and the files that they edited."""

import posixpath
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import get_args

from skillbench.agents.external.attribution import DECLINED, EDIT_TOOLS, patched_paths
from skillbench.agents.external.briefing import is_quoted
from skillbench.agents.external.tracing import relative_path, shorten_result, translate_call
from skillbench.agents.tools.protocol import INVALID
from skillbench.integrations.otel.conversation import FINISH_TOOL, TracedConversation
from skillbench.integrations.otel.spans import AGENT, Json, Span, as_text, objects_in
from skillbench.integrations.records import decode_if_json
from skillbench.skills.skill import Skill
from skillbench.tasks.trace import Call, ToolName
from skillbench.text import encodable, one_line, printable

_ARGUMENTS, _RESULT = "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"
_SKILL_NAMES = ("gen_ai.skill.name", "github.copilot.tool.parameters.skill_name")
_ALIASES = {"edit_notebook_file": "edit", "create_new_jupyter_notebook": "write"}

# A tool's span reports success whenever the tool returned. Only its words tell what it did.
_VSCODE_EDITED = "files were successfully edited:"
_COPILOT_UNCHANGED = "No changes made"
_REFUSED = re.compile(r"(?i)error|fail|invalid|denied|not exist|not found|unknown|reject|cancel")

_ROOT_IN_PROMPT = re.compile(r"(?:Current working directory: |following folders:\n- )(/.*\S)")


class MissingSpan(Exception):
    """The model was sent a tool's result, but the trace has no span for that call."""


def calls_in(conversation: TracedConversation, skills: Sequence[Skill], root: str) -> list[Call]:
    """In the order that they began. Raises `MissingSpan`.

    `skills` are those that the model may load, and `root` is the workspace as the harness saw it.
    """
    turn_starts = [request.start for request in conversation.requests]
    with_subagent = {span.parent for span in conversation.spans if span.operation == AGENT}
    timed = list(_refused_calls(conversation))
    for span in conversation.tools:
        turn = bisect_right(turn_starts, span.start) - 1
        # A subagent's time is already counted, in its own turns and calls.
        seconds = 0.0 if span.id in with_subagent else span.seconds
        call = _call_of(span, skills, root).model_copy(update={"turn": turn, "seconds": seconds})
        timed.append((span.start, call))
    timed.sort(key=lambda pair: pair[0])
    return [call for _, call in timed if call.tool != FINISH_TOOL]


def _call_of(span: Span, skills: Sequence[Skill], root: str) -> Call:
    arguments, result = _arguments_of(span), _result_of(span)
    call = translate_call(span.tool_name, arguments, root, _ALIASES)
    has_run = call.tool == "run" and "process.exit.code" in span.attributes
    is_ok = has_run or (span.failure is None and not DECLINED.match(result))

    has_edited = call.tool in EDIT_TOOLS and not result.startswith(_COPILOT_UNCHANGED)
    paths = _paths_in(arguments) if has_edited else []
    if paths and _has_result_tree(span):  # VS Code lists the files that it really edited
        listed = f"{result.partition(_VSCODE_EDITED)[2]}\n"
        paths = [path for path in paths if f"{posixpath.normpath(path)}\n" in listed]
        is_ok = is_ok and bool(paths)

    update: Json = {"ok": is_ok, "result": shorten_result(result)}
    if is_ok:
        relative = {printable(relative_path(path, root)) for path in paths}
        update["changed"] = sorted(path for path in relative if not path.startswith("/"))
        update["loaded"] = _skills_loaded(span, call, result, skills)
    return call.model_copy(update=update)


def _skills_loaded(span: Span, call: Call, result: str, skills: Sequence[Skill]) -> list[str]:
    if call.tool == "skill":
        names = [*map(span.text, _SKILL_NAMES), str(call.arguments.get("name", ""))]
        return [one_line(name) for name in names if name][:1]
    return [skill.name for skill in skills if result and is_quoted(skill.body, result)]


def _refused_calls(conversation: TracedConversation) -> Iterator[tuple[float, Call]]:
    """With their times. A call to an unknown tool, or with bad arguments, may have no span."""
    ids_with_spans = {span.text("gen_ai.tool.call.id") for span in conversation.tools}
    if "" in ids_with_spans:  # without ids, calls can't be matched to spans
        return
    results = {
        as_text(part.get("id")): as_text(part.get("response"))
        for request in conversation.requests
        for part in request.parts("input", "tool_call_response")
    }
    for turn, request in enumerate(conversation.requests):
        for part in request.parts("output", "tool_call"):
            call_id, name = as_text(part.get("id")), as_text(part.get("name"))
            if call_id in ids_with_spans or call_id not in results:
                continue
            result = shorten_result(results[call_id])
            if _REFUSED.search(result[:100]):
                yield request.end, Call(tool=INVALID, ok=False, result=result, turn=turn)
            elif _our_tool(name) in get_args(ToolName):
                raise MissingSpan(f"A call to {one_line(name)} has no span.")


def has_arguments(conversation: TracedConversation) -> bool:
    """Whether the arguments of every edit and command were captured, whole."""
    return all(
        isinstance(span.value(_ARGUMENTS), dict) or "*** End Patch" in span.text(_ARGUMENTS)
        for span in conversation.tools
        if span.failure is None and _our_tool(span.tool_name) in (*EDIT_TOOLS, "run")
    )


def workspace_root(
    conversation: TracedConversation, current_paths: Sequence[str], files: Collection[str]
) -> str:
    """Where the workspace was while the agent worked. It may have been moved since."""
    named = [path for span in conversation.tools for path in _paths_in(_arguments_of(span))]
    for folder in current_paths:
        if any(path.startswith(f"{folder}/") for path in named):
            return folder
    # The harness's word comes before the model's, which may make up its paths.
    if stated := _ROOT_IN_PROMPT.search(conversation.prompts[0]):
        return stated[1]
    parents_of_files = Counter(
        path[: slash.start()]
        for path in named
        for slash in re.finditer("/", path)
        if path.startswith("/") and path[slash.end() :] in files
    )
    return parents_of_files.most_common(1)[0][0] if parents_of_files else current_paths[0]


def _our_tool(name: str) -> str:
    return translate_call(name, {}, "", _ALIASES).tool


def _arguments_of(span: Span) -> Json:
    value = span.value(_ARGUMENTS)
    if isinstance(value, dict):
        return value
    return {"input": as_text(value)} if value else {}  # a patch may be given as bare text


def _paths_in(arguments: Json) -> list[str]:
    """One call can edit several files, by a list of replacements or by a patch."""
    edits = [arguments, *objects_in(decode_if_json(arguments.get("replacements")))]
    paths = [translate_call("edit", edit, "").arguments.get("path") for edit in edits]
    paths += map(encodable, patched_paths(arguments))
    return [path for path in paths if path and isinstance(path, str)]


def _has_result_tree(span: Span) -> bool:
    """VS Code records most results as a tree of prompt elements, rather than as text."""
    return span.text(_RESULT).startswith('{"node":')


def _result_of(span: Span) -> str:
    tree = span.value(_RESULT) if _has_result_tree(span) else None
    if not isinstance(tree, dict):
        return span.text(_RESULT) or span.failure or ""
    texts, pending = [], objects_in([tree.get("node")])
    while pending:
        node = pending.pop()
        texts.append(as_text(node.get("text")))
        pending += reversed(objects_in(node.get("children")))
    return "".join(texts)
