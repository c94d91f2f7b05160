"""One check in an `evals.json`: a sentence for the judge, or a typed assertion that needs none."""

import re
from collections.abc import Mapping

from skillbench.errors import SkillbenchError
from skillbench.tasks.oracles import ArtifactOracle

MAX_PHRASE = 4  # words. A longer `text` describes a check, and is not what to look for

_WORDING = ("text", "description", "assertion", "check", "criterion", "criteria", "expectation")
_VALUE = ("value", "values", "phrase", "phrases", "pattern", "regex", "terms", "expected")
_PATH = ("path", "file")
_CASE = ("case_sensitive", "ignore_case", "case_insensitive")
_REMARKS = ("id", "name", "category", "severity", "weight", "comment", "note", "reason")

_JUDGED = re.compile(r"(llm|model|judge|rubric|semantic|qualitative)(_\w+)?")
# In a check's type or keys, these show that it was meant for a program, and not for a judge.
_TEST_WORD = re.compile(
    r"(?<![a-z])(i?contains?|includes?|excludes?|match(es)?|regex|equals?|exists?|with|not|never"
    r"|absent|negat[a-z]+|forbid[a-z]*|call[a-z]*|command|script|run|count|max|min)(?![a-z])"
)
_EXISTS = re.compile(r"(?:file_)?(?:(?P<not>not_exists?|absent)|exists?)")
_TEXT = re.compile(
    r"(?:(?P<file>file)_|output_|response_)?(?P<not>not_|does_not_)?"
    r"(?P<how>i?contains?|includes?|regex|match(?:es)?|equals|exact_match|starts_with|ends_with)"
    r"(?:_(?P<what>any|all|phrase|text|pattern|regex))?"
)


def read_assertion(check: object, where: str) -> str | ArtifactOracle:
    """Refuses a check that would be graded as anything but what it says."""
    if isinstance(check, str) and check.strip():
        return check
    if not isinstance(check, dict):
        raise SkillbenchError(f"{where} must be a sentence, or a table with a `type`.")
    check = {key: value for key, value in check.items() if value is not None}
    kind = re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", str(check.get("type", ""))).lower()
    if _JUDGED.fullmatch(kind):
        sentence = _sentence(check.get("value"), *_wordings(check))
    elif _TEST_WORD.search(" ".join([kind, *check])) or not check.keys().isdisjoint(_VALUE):
        return _typed(kind, check, where)
    else:  # any `type` is only a category, such as `content` or `tone`
        sentence = _sentence(*_wordings(check))
    if not sentence:
        raise SkillbenchError(f"{where} needs a `text` that says what must be true.")
    return sentence


def _wordings(check: Mapping[str, object]) -> list[object]:
    return [check.get(key) for key in (*_WORDING, "name")]


def _sentence(*texts: object) -> str:
    """The first that a judge could answer, which a label such as `check-1` is not."""
    prose = (t for t in texts if isinstance(t, str) and not re.fullmatch(r"\s*[!-~]*\s*", t))
    return next(prose, "")


def _typed(kind: str, check: dict[str, object], where: str) -> ArtifactOracle:
    values = [check[key] for key in _VALUE if key in check]
    path = next((check[key] for key in _PATH if key in check), None)
    text, exists = _TEXT.fullmatch(kind), _EXISTS.fullmatch(kind)
    if text and not values and 0 < len(str(check.get("text", "")).split()) <= MAX_PHRASE:
        values = [check.pop("text")]
    if text and len(values) == 1 and (path or not text["file"]):
        pattern = _pattern(text, values[0], _ignores_case(check), where)
        key = "lacks" if text["not"] else "matches"
        keys = {"file": path, key: pattern} if path else {f"reply_{key}": pattern}
    elif exists and len(values := [*values, path] if path else values) == 1:
        keys = {"absent" if exists["not"] else "exists": values[0]}
    else:
        subject = f"{where}, of type {check['type']!r}," if kind else where
        raise SkillbenchError(
            f"{subject} can't be checked as it is written. Give it one `value` and a `type` such "
            "as `contains`, `not_contains`, `regex` or `file_exists`, or make it a sentence."
        )
    _require_known_keys(check, where)
    name = _sentence(*_wordings(check)) or check.get("name") or f"{kind} {values[0]}"
    return ArtifactOracle.parse({"type": "artifact", "name": str(name), **keys}, where)


def _ignores_case(check: Mapping[str, object]) -> bool:
    sensitive, *insensitive = map(check.get, _CASE)
    return sensitive is False or True in insensitive


def _pattern(kind: re.Match[str], value: object, ignore_case: bool, where: str) -> str:
    """One regular expression for the whole assertion, so that it passes or fails as one."""
    values = value if isinstance(value, list) else [value]
    if not values or not all(type(item) in (str, int, float) and item != "" for item in values):
        raise SkillbenchError(f"{where} needs a `value` that is text, or a list of texts.")
    how, what = kind["how"], kind["what"]
    is_regex = how.startswith(("regex", "match")) or what in ("pattern", "regex")
    start = r"\A\s*" if how in ("equals", "exact_match", "starts_with") else ""
    end = r"\s*\Z" if how in ("equals", "exact_match", "ends_with") else ""
    parts = [start + (str(item) if is_regex else re.escape(str(item))) + end for item in values]
    flags = "(?i)" if ignore_case or how.startswith("icontain") else ""
    if len(parts) == 1:
        return flags + parts[0]
    if what == "all" or not (what == "any" or kind["not"] or start or end):
        return flags + r"\A" + "".join(rf"(?=[\s\S]*?(?:{part}))" for part in parts)
    return flags + "|".join(f"(?:{part})" for part in parts)


def _require_known_keys(check: Mapping[str, object], where: str) -> None:
    """Any other key, such as `negate` or `count`, might change what the assertion means."""
    unknown = check.keys() - {"type", *_WORDING, *_VALUE, *_PATH, *_CASE, *_REMARKS}
    if check.get("target") in ("output", "response", "reply"):
        unknown.remove("target")
    if unknown:
        raise SkillbenchError(f"{where} has the key `{min(unknown)}`, which can't be checked.")
