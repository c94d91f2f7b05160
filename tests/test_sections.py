import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillbench.skills.sections import sections_of
from skillbench.skills.sets import ablations, skill_sets_for

from helpers import skill, write

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("body", "titles"),
    [
        ("# All\nIntro.\n## A\n### x\n### y\n## B", ["A", "B"]),
        ("## A\n```\n## code\n```\n## *B*\n> ## quoted", ["A", "B"]),
        ("A\n---\ntext\n\nA\n---\n", ["A", "A (2)"]),
        ("# Rules\n- One\n  - inner\n- Two\n\n1. Three", ["One", "Two", "Three"]),
        ("# Only\nProse.", []),
        ("<rules>\n## A\ntext\n\n## B\ntext\n</rules>", ["A", "B"]),
        ("### A\ntext\n### B\ntext\n## C\ntext", ["A", "B", "C"]),
        (f"# All\n## A\n{'text ' * 9}\n## B\n{'text ' * 9}\n# End\nMIT", ["A", "B", "End"]),
    ],
)
def test_what_the_sections_are(body, titles):
    assert [section.title for section in sections_of(body)] == titles


@given(st.lists(st.sampled_from(["# a", "## b", "## !", "- c", "  d", "```", "---", "", "e\f"])))
def test_sections_have_their_own_lines_and_names(lines):
    sections = sections_of("\n".join(lines))
    numbers = [number for section in sections for number in section.lines]
    assert numbers == sorted(set(numbers) & set(range(len(lines))))
    assert len({section.slug for section in sections}) == len(sections) != 1


def test_one_file_is_ablated_by_section(tmp_path):
    text = "# Guide\nBe kind.\n\n## Tests\nAdd one.\n\n## Code style\nUse tabs.\n\n# End\nBye."
    write(tmp_path, {"AGENTS.md": text.replace("# End", "## End").replace("\n", "\r\n").encode()})
    arms = ablations(skill_sets_for([str(tmp_path / "AGENTS.md")]))
    assert [arm.label.partition("-")[2] for arm in arms[:2]] == [
        "without-tests",
        "without-code-style",
    ]
    assert arms[1].skills[0].text == "# Guide\nBe kind.\n\n## Tests\nAdd one.\n\n## End\nBye."

    first, _ = ablations(skill_sets_for([str(skill(tmp_path, body="- One.\n- Two."))]))
    assert first.skills[0].files["SKILL.md"].text().endswith("Fix bugs.\n---\n- Two.\n")
