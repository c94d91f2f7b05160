"""The `artifact` oracle: look at the files, the diff, the reply and the calls. It runs nothing."""

import json
import re
from collections.abc import Callable, Iterator
from datetime import date

import yaml

from miners.manifests import parse_toml
from miners.tree import SYMLINK, Tree
from skillbench.oracles.base import Submission, check_that, require_content
from skillbench.oracles.written.calls import check_calls
from skillbench.oracles.written.changes import check_changes
from skillbench.oracles.written.paths import Paths
from skillbench.storage import MB
from skillbench.tasks.oracles import ArtifactOracle
from skillbench.tasks.trace import Check
from skillbench.text import parse_json

MAX_DATA = MB  # characters of a file in which a key is looked up


def check_artifacts(oracle: ArtifactOracle, submission: Submission) -> Iterator[Check]:
    paths = Paths.of(submission)
    for glob in oracle.exists:
        found = paths.under(submission.tree, glob)
        yield check_that(f"exists {glob}", bool(found), "there is no such file")
    for glob in oracle.absent:
        found = paths.under(submission.tree, glob)
        yield check_that(f"absent {glob}", not found, f"found {', '.join(found[:5])}")
    if oracle.file:
        files = {path: submission.tree[path] for path in paths.under(submission.tree, oracle.file)}
        yield from _contents(oracle, oracle.file, files)
    yield from check_changes(oracle, paths)
    if oracle.reply_contains or oracle.reply_matches or oracle.reply_lacks:
        require_content(submission.transcript)
        reply = submission.transcript.reply.replace("\r\n", "\n")
        yield from _text(
            "reply", [reply], oracle.reply_contains, oracle.reply_matches, oracle.reply_lacks
        )
    if oracle.needs_calls:
        yield from check_calls(oracle, submission.calls, paths)


def _contents(oracle: ArtifactOracle, glob: str, files: Tree) -> Iterator[Check]:
    """A check passes if any file under `glob` meets it, but `lacks` must hold for them all."""
    texts = {
        path: blob.text().replace("\r\n", "\n")
        for path, blob in files.items()
        if blob.mode != SYMLINK
    }
    yield from _text(glob, list(texts.values()), oracle.contains, oracle.matches, oracle.lacks)
    if oracle.key:
        keys = oracle.key.split(".") if isinstance(oracle.key, str) else list(map(str, oracle.key))
        problems = [_key_problem(path, text, keys, oracle.equals) for path, text in texts.items()]
        wanted = "" if oracle.equals is None else f" = {json.dumps(oracle.equals)}"
        why_not = next(filter(None, problems), "there is no such file")
        yield check_that(f"{glob} has {'.'.join(keys)}{wanted}", None in problems, why_not)


def _text(
    subject: str, texts: list[str], contains: list[str], matches: list[str], lacks: list[str]
) -> Iterator[Check]:
    def search(pattern: str) -> list[str]:
        return [found[0] for text in texts if (found := re.search(pattern, text, re.MULTILINE))]

    why_not = "it does not" if texts else "there is no such file"
    for part in contains:
        yield check_that(f"{subject} contains {part}", any(part in text for text in texts), why_not)
    for pattern in matches:
        yield check_that(f"{subject} matches {pattern}", bool(search(pattern)), why_not)
    for pattern in lacks:
        found = search(pattern)
        evidence = f"found {found[0]}" if found else why_not
        yield check_that(f"{subject} lacks {pattern}", bool(texts) and not found, evidence)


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
