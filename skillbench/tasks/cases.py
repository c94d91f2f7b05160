"""Recognise the cases of an `evals.json`, under the names that public collections give its keys."""

from typing import Any

CASES = ("evals", "cases", "tests", "test_cases", "evaluations", "scenarios")
PROMPT = ("prompt", "question", "task", "query", "input", "user_prompt")
EXPECTED = ("expected_output", "ground_truth", "expected", "expected_answer", "expected_result")
CHECKS = (
    *("expectations", "assertions", "expected_behavior", "expected_behaviors"),
    *("expected_behaviour", "success_criteria", "criteria", "checks", "rubric", "assert"),
)
_GRADING = (*EXPECTED, *CHECKS, "must_not", "should_trigger", "expected_skill")


def cases_in(data: object) -> list[Any]:
    """The cases may be a list, a list under a key, or a single table."""
    if isinstance(data, dict):
        lists = (data[key] for key in CASES if isinstance(data.get(key), list))
        return next(lists, [data] if is_case(data) else [])
    return data if isinstance(data, list) else []


def is_case(data: object) -> bool:
    """Whether `data` has a request, and says how to grade the answer."""
    if not isinstance(data, dict):
        return False
    has_prompt = any(isinstance(data.get(key), str) for key in PROMPT)
    return has_prompt and any(key in data for key in _GRADING)
