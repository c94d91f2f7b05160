import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillbench.workspace.report import Report, agreed, repeatable

pytestmark = pytest.mark.quick


@given(st.lists(st.sampled_from(["passed", "failed", "skipped", "start", "end"])), st.text())
def test_a_test_passes_only_if_nothing_else_happened_to_it(events, junk):
    report = Report.parse([*(json.dumps({"event": e, "id": "t[a b]"}) for e in events), junk])
    report.normalize("", wanted=lambda test: True)
    marks = [event for event in events if event in ("start", "end")]
    is_clean = not {"failed", "skipped"} & set(events) and marks[-1:] != ["start"]
    assert (report.passed == {"t[a b]"}) is ("passed" in events and is_clean)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("<Foo object at 0x7f3a2b0c1d90>", "<Foo object at 0x7e11aa00bb10>"),
        ("<function f.<locals>...a2b0c1d90>", "<function f.<locals>...1aa00bb10>"),
        ("1 failed in 0.12s", "1 failed in 3.40s"),
        ("/tmp/tmpab12_x9z/f", "/tmp/tmp0qq81kkd/f"),
        ("/tmp/pytest-of-a/pytest-0/t0/f", "/tmp/pytest-of-b/pytest-7/t0/f"),
        ("/home/a/env/lib/python3.11/site-packages/x.py", "/c/lib/python3.11/site-packages/x.py"),
        (f"/a/environments/{'a' * 20}/bin/python", f"/b/environments/{'0' * 20}/bin/python"),
    ],
)
def test_output_repeats(one, other):
    assert repeatable(one, {}) == repeatable(other, {})


def test_values_that_matter_are_kept():
    text = "E   assert '1.5 seconds' == '0xff'"
    assert repeatable(text, {}) == text


def test_whatever_else_varies_is_blanked():
    assert agreed(["pid 12 != 0.5", "pid 907 != 0.5"]) == "pid ... != 0.5"


@pytest.mark.parametrize(
    ("before", "cause", "after"),
    [
        ("t.py:1: in <module>\nE   ", "pytest.PytestWarning: Too old.", "\nE   See the docs."),
        (
            "KeyError: 'A'\n\nTraceback (most recent call last):\n  File x\n",
            "django.core.exceptions.ImproperlyConfigured: Set A",
            "",
        ),
        ("", "t.rb:1:in `require': cannot load such file -- a (LoadError)", "\nA banner."),
        (
            "[ERROR] COMPILATION ERROR : \n",
            "[ERROR] Failed to execute goal",
            "\n[ERROR] Re-run Maven",
        ),
        ("", "java.lang.IllegalStateException: no", "\n\tat A.b(A.java:1)"),
        ("", "job.sh: 2: rspec: not found", "\nDone."),
    ],
)
def test_the_complaint_is_the_cause(before, cause, after):
    assert Report(output=before + cause + after).complaint() == cause
