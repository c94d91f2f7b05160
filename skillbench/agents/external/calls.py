"""Any harness's tool calls, in the words that oracles use."""

import json
import posixpath
import shlex
from collections.abc import Mapping, Sequence

from skillbench.agents.external.commands import READERS_AND_TESTS, SWEEPS, WRITES, names, writing
from skillbench.tasks.trace import Call
from skillbench.text import encodable, one_line, printable

# Their names, in lower case and without underscores.
_TOOLS = {
    "list": "glob ls listdir listdirectory filesearch",
    "search": "grep rg grepsearch textsearch semanticsearch",
    "read": "view readfile",
    "write": "create createfile writefile",
    "edit": "multiedit applypatch strreplace notebookedit replacestringinfile "
    "multireplacestringinfile inserteditintofile",
    "run": "bash shell shellcommand execcommand runinterminal powershell",
    "skill": "activateskill",
}
_OURS = {name: ours for ours, theirs in _TOOLS.items() for name in (ours, *theirs.split())}
_PATH: dict[str, tuple[str, ...]] = {"path": ("path", "file_path", "filePath", "notebook_path")}
# A pattern's glob is matched against the path, or else the first of these.
_ARGUMENTS: dict[str, dict[str, tuple[str, ...]]] = {
    **dict.fromkeys(["list", "read", "write", "edit"], _PATH),
    "search": {"text": ("text", "pattern", "query"), **_PATH},
    "run": {"command": ("command", "cmd")},
    "skill": {"name": ("name", "skill")},
}
_MAY_NOT_WRITE = ("list", "search", "read", "skill")


def translated(
    name: str, arguments: Mapping[str, object], root: str, aliases: Mapping[str, str] | None = None
) -> Call:
    """A tool that is like none of ours keeps its name. Paths under `root` become relative."""
    tool = (aliases or {}).get(name) or _OURS.get(name.lower().replace("_", ""))
    theirs, ours = dict(arguments), dict[str, object]()
    for key, spellings in _ARGUMENTS.get(tool or "", {}).items():
        if found := [spelling for spelling in spellings if spelling in theirs]:
            ours[key] = theirs.pop(found[0])
    if isinstance(path := ours.get("path"), str) and path:
        inside = posixpath.normpath(posixpath.join(root, path))
        is_inside = root and f"{inside}/".startswith(f"{root.rstrip('/')}/")
        ours["path"] = posixpath.relpath(inside, root) if is_inside else inside
    if isinstance(argv := ours.get("command"), list):
        is_script = len(argv) == 3 and argv[1] in ("-c", "-lc")
        ours["command"] = argv[2] if is_script else shlex.join(map(str, argv))
    return Call(
        tool=tool or one_line(name, 60).replace(" ", "_") or "invalid",
        arguments={encodable(key): _flat(value) for key, value in (ours | theirs | ours).items()},
    )


def _flat(value: object) -> str | int:
    if type(value) is int:
        return value
    return encodable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def attributed(calls: Sequence[Call], paths: Sequence[str]) -> list[Call]:
    """`calls`, which ran side by side, with the paths that changed meanwhile shared among them.

    A path goes to each call that edits it by name, or else to the likeliest of those that could
    have changed it. What no call could have changed becomes an `edit` of its own, as with a
    harness that applies edits from the reply's text.
    """
    able = [n for n, call in enumerate(calls) if call.tool not in _MAY_NOT_WRITE]
    done, added = list(calls), []
    for path in map(printable, paths):
        named = [n for n in able if calls[n].ok and calls[n].arguments.get("path") == path]
        ranked = sorted(able, key=lambda n: _suspicion(calls[n], path), reverse=True)
        for n in named or ranked[:1]:
            done[n] = done[n].model_copy(update={"changed": sorted({*done[n].changed, path})})
        if not able:
            added.append(Call(tool="edit", arguments={"path": path}, changed=[path]))
    return done + added


def _suspicion(call: Call, path: str) -> tuple[bool, ...]:
    texts = [value for value in call.arguments.values() if isinstance(value, str)]
    if call.tool == "run":
        texts = list(writing(str(call.arguments.get("command", "")), READERS_AND_TESTS))
    elif "path" in call.arguments:  # it is about another file
        return ()
    naming = [text for text in texts if names(text, path)]
    is_sure = any(map(WRITES.search, naming)) or any(map(SWEEPS.search, texts))
    return is_sure, bool(naming), call.tool in ("write", "edit", "run"), bool(texts)
