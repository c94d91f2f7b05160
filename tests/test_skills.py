import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillbench import SkillbenchError
from skillbench.runs.arms import load_skills
from skillbench.skills.skill import load_skill

from helpers import skill, write

CLEAN = "---\nname: tidy\ndescription: Keep cafés tidy\n---\nSweep.\n\n---\n\nMop.\n"
SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "blank first line": b"\n" + CLEAN.encode(),
    "extra keys": CLEAN.replace("name:", "metadata: {a: 1}\nname:").encode(),
}


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("name", ["SKILL.md", "skill.md"])
def test_files_as_people_save_them(tmp_path, name, data):
    write(tmp_path, {name: data})
    assert load_skill(tmp_path).text == "# Skill: tidy\nKeep cafés tidy\n\nSweep.\n\n---\n\nMop."


def test_an_unquoted_colon_is_recovered_with_a_warning(tmp_path, caplog):
    write(tmp_path, {"SKILL.md": CLEAN.replace("Keep cafés tidy", 'Fix bugs: "fast"')})
    assert load_skill(tmp_path).description == 'Fix bugs: "fast"'
    assert "unquoted colon" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Just prose.", "no front matter"),
        ("---\nname: a\n---\nBody", "add a `description`"),
        ("---\nname: a\ndescription: b\n---\n", "no instructions"),
        ("---\nname: ../a\ndescription: b\n---\nBody", "write `name`"),
        ("---\nname: a\n\tdescription: b\n---\nBody", "line 3"),
        ("---\na: " + "[" * 5000 + "\n---\nBody", "nested over 20"),
        (CLEAN.encode("cp1252"), "line 3: not UTF-8"),
        (CLEAN + "x" * 2**20, "over the limit of 1 MB"),
    ],
    ids=range(8),
)
def test_bad_skills_name_the_cause(tmp_path, text, message):
    write(tmp_path, {"SKILL.md": text})
    with pytest.raises(SkillbenchError, match=message):
        load_skill(tmp_path)


@given(st.text(alphabet="ab:-\n \"'[]{}#&*|>!\\", max_size=30))
def test_a_skill_loads_with_its_body_or_is_refused(header):
    with tempfile.TemporaryDirectory() as folder:
        write(folder, {"SKILL.md": f"---\nname: a\ndescription: {header}\n---\nThe body.".encode()})
        try:
            body = load_skill(Path(folder)).body
        except SkillbenchError:
            return
    assert body.endswith("The body.")


def test_the_hash_follows_contents_and_not_place(tmp_path):
    one, other = skill(tmp_path / "old"), skill(tmp_path / "new")
    assert load_skill(one).sha256 == load_skill(other).sha256
    write(other, {"references/a.md": "More."})
    assert load_skill(one).sha256 != load_skill(other).sha256


def test_arms_get_distinct_names(tmp_path):
    paths = [skill(tmp_path / "old"), skill(tmp_path / "new"), skill(tmp_path, "none")]
    old, new, third = load_skills([*paths, paths[0]])
    assert (old, new) == ("careful@old", "careful@new")
    assert third.startswith("none@")
