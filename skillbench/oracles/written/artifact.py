"""The `artifact` oracle: look at the files, the reply and the calls, and run nothing."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from fnmatch import fnmatchcase
from itertools import pairwise

import yaml

from miners.manifests import parse_toml
from miners.tree import SYMLINK
from skillbench.oracles.base import Submission, require_content
from skillbench.storage import MB
from skillbench.tasks.filters import is_under
from skillbench.tasks.oracles import CHANGE, ArtifactOracle
from skillbench.tasks.trace import Call, Check
from skillbench.text import one_line, parse_json

MAX_DATA = MB  # characters of a file in which a key is looked up


def check_artifacts(oracle: ArtifactOracle, submission: Submission) -> Iterator[Check]:
    files, changed = list(submission.tree), sorted(submission.changes)
    for glob in oracle.exists:
        yield _check(f"exists {glob}", bool(_under(files, glob)), "there is no such file")
    for glob in oracle.absent:
        yield _none_of(f"absent {glob}", _under(files, glob))
    if oracle.file:
        yield from _contents(oracle, oracle.file, submission)
    if oracle.touches is not None:
        yield _touches(oracle.touches, changed)
    for glob in oracle.untouched:
        yield _none_of(f"untouched {glob}", _under(changed, glob))
    if oracle.reply_contains or oracle.reply_matches or oracle.reply_lacks:
        require_content(submission.transcript)
        reply = submission.transcript.reply.replace("\r\n", "\n")
        yield from _text(
            "reply", [reply], oracle.reply_contains, oracle.reply_matches, oracle.reply_lacks
        )
    if oracle.calls or oracle.never_calls or oracle.order or oracle.sequence:
        yield from check_calls(oracle, submission.calls)


def _check(name: str, passed: bool, why_not: str) -> Check:
    return Check(name=one_line(name), passed=passed, evidence="" if passed else one_line(why_not))


def _none_of(name: str, found: Sequence[str]) -> Check:
    return _check(name, not found, f"found {', '.join(found[:5])}")


def _under(paths: Sequence[str], glob: str) -> list[str]:
    return [path for path in paths if is_under(path, glob)]


def _touches(globs: Sequence[str], changed: Sequence[str]) -> Check:
    problems = [f"{glob} is unchanged" for glob in globs if not _under(changed, glob)]
    problems += [f"{p} changed too" for p in changed if not any(is_under(p, g) for g in globs)]
    return _check(f"touches {', '.join(globs) or 'nothing'}", not problems, "; ".join(problems))


def _contents(oracle: ArtifactOracle, glob: str, submission: Submission) -> Iterator[Check]:
    """A check passes if any file under `glob` meets it, but `lacks` must hold for them all."""
    texts = {
        path: blob.text().replace("\r\n", "\n")
        for path, blob in submission.tree.items()
        if is_under(path, glob) and blob.mode != SYMLINK
    }
    yield from _text(glob, list(texts.values()), oracle.contains, oracle.matches, oracle.lacks)
    if oracle.key:
        keys = oracle.key.split(".") if isinstance(oracle.key, str) else list(map(str, oracle.key))
        problems = [_key_problem(path, text, keys, oracle.equals) for path, text in texts.items()]
        wanted = "" if oracle.equals is None else f" = {json.dumps(oracle.equals)}"
        why_not = next(filter(None, problems), "there is no such file")
        yield _check(f"{glob} has {'.'.join(keys)}{wanted}", None in problems, why_not)


def _text(
    subject: str, texts: list[str], contains: list[str], matches: list[str], lacks: list[str]
) -> Iterator[Check]:
    def search(pattern: str) -> list[str]:
        return [found[0] for text in texts if (found := re.search(pattern, text, re.MULTILINE))]

    why_not = "it does not" if texts else "there is no such file"
    for part in contains:
        yield _check(f"{subject} contains {part}", any(part in text for text in texts), why_not)
    for pattern in matches:
        yield _check(f"{subject} matches {pattern}", bool(search(pattern)), why_not)
    for pattern in lacks:
        found = search(pattern)
        evidence = f"found {found[0]}" if found else why_not
        yield _check(f"{subject} lacks {pattern}", bool(texts) and not found, evidence)


class _AnyTag(yaml.SafeLoader):
    """Tags of other tools, such as `!Ref`, are read as the plain values that they hold."""

    def untagged(self, node: yaml.Node) -> object:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node)
        return self.construct_sequence(node) if isinstance(node, yaml.SequenceNode) else node.value


_AnyTag.add_constructor(None, _AnyTag.untagged)


def _key_problem(path: str, text: str, keys: list[str], wanted: object) -> str | None:
    """Why a JSON, TOML or YAML file fails a `key` check, or None if it passes."""
    loaders: dict[str, Callable[[str], object]] = {"json": parse_json, "toml": parse_toml}
    if len(text) > MAX_DATA:
        return f"{path} is over {MAX_DATA // MB} MB"
    try:
        load = loaders.get(path.rpartition(".")[2].lower())
        documents = [load(text)] if load else list(yaml.load_all(text, _AnyTag))
    except Exception as error:  # PyYAML raises all sorts, if a value doesn't suit its tag
        return f"{path} can't be parsed: {error}"
    problems = [_value_problem(path, value, keys, wanted) for value in documents or [None]]
    return None if None in problems else problems[0]


def _value_problem(path: str, value: object, keys: list[str], wanted: object) -> str | None:
    for key in keys:
        if isinstance(value, dict) and key not in value:
            # YAML reads a key such as `404` or `on` as a number or a boolean.
            on = {"on": value[True]} if True in value else {}
            value = {str(k): v for k, v in value.items()} | on
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            return f"{path} has no `{key}`"
    if wanted is None or _equal(value, wanted):
        return None
    return "it differs" if isinstance(value, dict | list) else f"it is {value!r}"


def _equal(value: object, wanted: object) -> bool:
    """Like `==`, but `true` is not 1, and a date equals its text."""
    if isinstance(wanted, dict) and isinstance(value, dict):
        return value.keys() == wanted.keys() and all(_equal(value[k], wanted[k]) for k in wanted)
    if isinstance(wanted, list) and isinstance(value, list):
        return len(value) == len(wanted) and all(map(_equal, value, wanted))
    value = value.isoformat() if isinstance(value, date) else value
    return isinstance(value, bool) == isinstance(wanted, bool) and value == wanted


def watched(oracle: ArtifactOracle, paths: Sequence[str]) -> list[str]:
    """The paths for which a check depends on which call changed them."""
    patterns = [*oracle.calls, *oracle.never_calls, *oracle.order, *oracle.sequence]
    changing = {path: Call(tool="", changed=[path]) for path in paths}
    return [path for path, call in changing.items() if any(_fits(call, p) for p in patterns)]


def check_calls(oracle: ArtifactOracle, calls: list[Call]) -> Iterator[Check]:
    def first(pattern: str, earlier: Sequence[str] = ()) -> int | None:
        """The number, from 1, of the first call that fits.

        A call that fits one of the `earlier` patterns is passed over, unless it changed several
        files. So `order = ["change PLAN.md", "change"]` can be met.
        """
        for number, call in enumerate(calls, start=1):
            is_taken = len(call.changed) < 2 and any(_fits(call, other) for other in earlier)
            if _fits(call, pattern) and not is_taken:
                return number
        return None

    for pattern in oracle.calls:
        yield _check(f"calls {pattern}", bool(first(pattern)), "it never did")
    for pattern in oracle.never_calls:
        yield _check(f"never calls {pattern}", not first(pattern), f"call {first(pattern)} did")
    if oracle.order:
        places = [
            first(pattern, oracle.order[:index]) for index, pattern in enumerate(oracle.order)
        ]
        is_ordered = all(early and late and early < late for early, late in pairwise(places))
        seen = ", ".join(f"call {place}" if place else "never" for place in places)
        yield _check(" before ".join(oracle.order), is_ordered, f"they first came at: {seen}")
    if oracle.sequence:
        rest = iter(calls)  # each pattern is looked for after the call that fitted the last
        lost = next((p for p in oracle.sequence if not any(_fits(call, p) for call in rest)), "")
        yield _check(" then ".join(oracle.sequence), not lost, f"{lost} did not follow")


def _fits(call: Call, pattern: str) -> bool:
    """A pattern is like `write|edit src/*`: tools, then any glob for the path, command or name."""
    names, _, glob = pattern.partition(" ")
    tools, glob, arguments = names.split("|"), glob.strip(), call.arguments
    if CHANGE in tools and _under(call.changed, glob or "."):
        return True
    if "skill" in tools and any(fnmatchcase(name, glob or "*") for name in call.loaded):
        return True
    if not call.ok or call.tool not in tools:
        return False
    if call.tool in ("list", "read", "write", "edit"):
        path = re.sub(r"^(/sandbox/tree/|(\./)+)", "", str(arguments.get("path", "")))
        return bool(_under([path, *call.changed], glob or "."))  # a patch can change several
    return fnmatchcase(str(next(iter(arguments.values()), "")), glob or "*")
