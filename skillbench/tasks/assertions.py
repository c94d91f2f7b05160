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
    wording = _wording(check)
    value = next((check[key] for key in _VALUE if key in check), None)
    path = next((check[key] for key in _PATH if key in check), None)
    is_text = _TEXT.fullmatch(kind)
    if is_text and value is None and 0 < len(str(check.get("text", "")).split()) <= MAX_PHRASE:
        value, wording = check["text"], _wording(check | {"text": ""})

    if _JUDGED.fullmatch(kind) and isinstance(value, str) and value.strip():
        return value
    # Without anything to look for, a `type` is only a category.
    if wording and (not kind or _JUDGED.fullmatch(kind) or (value is None and path is None)):
        return wording
    if not kind:
        raise SkillbenchError(f"{where} needs a `text` that says what must be true, or a `type`.")
    if is_text and value is not None and (path or not is_text["file"]):
        pattern = _pattern(is_text, value, _ignores_case(check), where)
        key = "lacks" if is_text["not"] else "matches"
        keys = {"file": path, key: pattern} if path else {f"reply_{key}": pattern}
    elif (exists := _EXISTS.fullmatch(kind)) and (path is None) != (value is None):
        keys = {"absent" if exists["not"] else "exists": path or value}
    else:
        raise SkillbenchError(
            f"{where} has the type {check['type']!r}, which can't be checked as it is written. "
            "Use `contains`, `not_contains`, `regex` or `file_exists` with a `value`, or prose."
        )
    _require_known_keys(check, where)
    name = wording or check.get("name") or f"{kind} {path if value is None else value}"
    return ArtifactOracle.parse({"type": "artifact", "name": str(name), **keys}, where)


def _wording(check: Mapping[str, object]) -> str:
    """A `name` of one word, such as `check-1`, is nothing that a judge could answer."""
    name = check.get("name")
    texts = [*map(check.get, _WORDING), name if " " in str(name).strip() else None]
    return next((text for text in texts if isinstance(text, str) and text.strip()), "")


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
