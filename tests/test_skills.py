import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillbench import SkillbenchError
from skillbench.models.vocabulary import Vocabulary
from skillbench.skills import catalog, frontmatter
from skillbench.skills.placebo import placebo_for
from skillbench.skills.sets import ablations, skill_sets_for
from skillbench.skills.sources import find_skills

from helpers import skill, write

CLEAN = "---\nname: tidy\ndescription: Keep cafés tidy\n---\nSweep.\n\n---\n\nMop.\n"
SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-32": CLEAN.encode("utf-32"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "blank first line": b"\n" + CLEAN.encode(),
    "extra keys": CLEAN.replace("name:", "metadata: {a: 1}\nname:").encode(),
}


def load_skill(path):
    (found,) = find_skills(str(path)).skills
    return found


def labels(skill_sets):
    return {skill_set.label: [skill.name for skill in skill_set.skills] for skill_set in skill_sets}


@pytest.mark.quick
@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("name", ["SKILL.md", "skill.md"])
def test_files_as_people_save_them(tmp_path, name, data):
    write(tmp_path, {name: data})
    assert load_skill(tmp_path).text == "# Skill: tidy\nKeep cafés tidy\n\nSweep.\n\n---\n\nMop."


@pytest.mark.quick
def test_a_licence_above_the_front_matter_is_moved_below_it(tmp_path, caplog):
    write(tmp_path, {"SKILL.md": "<!--\nMIT\n-->\n\n" + CLEAN})
    found = load_skill(tmp_path)
    assert (found.name, found.description) == ("tidy", "Keep cafés tidy")
    assert found.files["SKILL.md"].text() == CLEAN + "\n<!--\nMIT\n-->\n"
    assert "below a comment" in caplog.text


@pytest.mark.quick
def test_an_unquoted_colon_is_recovered_with_a_warning(tmp_path, caplog):
    write(tmp_path, {"SKILL.md": CLEAN.replace("Keep cafés tidy", 'Fix\n  bugs: "fast"')})
    assert load_skill(tmp_path).description == 'Fix bugs: "fast"'
    assert "`description` is not valid YAML" in caplog.text


@pytest.mark.quick
@pytest.mark.parametrize(
    ("lines", "description", "warning"),
    [
        ("description: Post in #releases now.", "Post in #releases now.", "as 'Post in'"),
        ("description: Post in\n  #releases now.", "Post in #releases now.", "as 'Post in'"),
        ("description: Post it. # to do", "Post it.", "ends at the #"),
        ("description: Write C#.", "Write C#.", ""),
        ("description: 'Post in #releases.' # why", "Post in #releases.", ""),
        ("description: !important Post.", "!important Post.", "as 'Post.'"),
        ("description: [Posting]", "[Posting]", "YAML reads `description`"),
        ("description: [beta] Post.", "[beta] Post.", "not valid YAML"),
        ("description: `post` it.", "`post` it.", "not valid YAML"),
        ("description: 'It's for posts.'", "It's for posts.", "not valid YAML"),
        ('description: "Post" or "mail" it.', '"Post" or "mail" it.', "not valid YAML"),
        ("description:\tPost.", "Post.", ""),
        ("description: >\n\tPost\n\tit.", "Post it.", "not valid YAML"),
        ("description: Post.\nargument-hint: [pr] [priority]", "Post.", "`argument-hint` is not"),
        ("description: Post.\nmetadata:\n  use: when: asked\nglobs: *.py", "Post.", "`globs` is"),
    ],
)
def test_front_matter_as_people_type_it(tmp_path, caplog, lines, description, warning):
    write(tmp_path, {"a/SKILL.md": f"---\nname: a\n{lines}\n---\nBody".encode()})
    assert load_skill(tmp_path / "a").description == description
    assert (warning in caplog.text, bool(caplog.text)) == (True, bool(warning))


@pytest.mark.quick
@settings(derandomize=True, max_examples=150)
@given(st.lists(st.text("ab:#[]{}*&!@`,%-?", min_size=1, max_size=3), max_size=4))
def test_no_word_of_a_description_is_lost(words):
    typed = " ".join(["Use", *(word for word in words if word != "#"), "it"])
    text = frontmatter.with_whole_description(f"---\ndescription: {typed}\nname: a\n---\nB", "")
    assert frontmatter.split(text, "") == ({"description": typed, "name": "a"}, "B")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("name", "description", "faults"),
    [
        ("My Skill--v2", "b" * 1799, ["lower-case", "its folder, x", "over 1,024 characters"]),
        ("x-", "b", ["single hyphens"]),
        ("x" * 65, "b", ["over 64"]),
        ("x", "b" * 1024, []),
    ],
    ids=range(4),
)
def test_a_skill_that_harnesses_would_drop_is_named(tmp_path, caplog, name, description, faults):
    write(tmp_path, {"x/SKILL.md": f"---\nname: {name}\ndescription: {description}\n---\nBody"})
    assert load_skill(tmp_path / "x").name == name
    assert [fault for fault in faults if fault in caplog.text] == faults
    assert bool(caplog.text) == bool(faults)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Just prose.", "no front matter"),
        ("---\nname: a\ndescription: b\nBody", "never ends"),
        ("---\nname: a\n---\nBody", "add a `description`"),
        ("---\nname: a\ndescription: b\n---\n", "no instructions"),
        ("---\nname: ../a\ndescription: b\n---\nBody", "write `name`"),
        ("---\nname: a\n\tdescription: b\n---\nBody", "line 3"),
        ("---\na: " + "[" * 5000 + "\n---\nBody", "nested over 20"),
        (CLEAN.encode("cp1252"), "line 3: not UTF-8"),
        (CLEAN + "x" * 2**20, "over the limit of 1 MB"),
    ],
    ids=range(9),
)
def test_bad_skills_name_the_cause(tmp_path, text, message):
    write(tmp_path, {"SKILL.md": text})
    with pytest.raises(SkillbenchError, match=message):
        load_skill(tmp_path)


@pytest.mark.quick
@given(st.text(alphabet="ab:-\n \"'[]{}#&*|>!\\", max_size=30))
def test_a_skill_loads_with_its_body_or_is_refused(header):
    with tempfile.TemporaryDirectory() as folder:
        write(folder, {"SKILL.md": f"---\nname: a\ndescription: {header}\n---\nThe body.".encode()})
        try:
            body = load_skill(Path(folder)).body
        except SkillbenchError:
            return
    assert body.endswith("The body.")


@pytest.mark.quick
def test_the_hash_follows_contents_and_not_place(tmp_path):
    one, other = skill(tmp_path / "old"), skill(tmp_path / "new")
    assert load_skill(one).sha256 == load_skill(other).sha256
    write(other, {"references/a.md": "More."})
    assert load_skill(one).sha256 != load_skill(other).sha256


@pytest.mark.quick
def test_arms_get_distinct_names(tmp_path):
    paths = [skill(tmp_path / "old"), skill(tmp_path / "new"), skill(tmp_path, "none")]
    old, new, third = labels(skill_sets_for([*map(str, paths), str(paths[0])]))
    assert (old, new) == ("careful@old", "careful@new")
    assert third.startswith("none@")


@pytest.mark.quick
def test_a_skills_evals_are_neither_shown_nor_hashed(tmp_path):
    before = load_skill(folder := skill(tmp_path))
    write(folder, {"evals/evals.json": "{}", "evals/files/answer.txt": "42"})
    assert (list(load_skill(folder).files), load_skill(folder).sha256) == (
        ["SKILL.md"],
        before.sha256,
    )


@pytest.mark.quick
def test_a_folder_of_skills_is_one_arm(tmp_path):
    skill(tmp_path / "set/deep/er", "b")
    skill(tmp_path / "set/node_modules", "ignored")
    (tmp_path / "set/link").symlink_to(skill(tmp_path / "elsewhere", "a"))
    (tmp_path / "set/loop").symlink_to(tmp_path / "set")
    skill_sets = skill_sets_for([str(tmp_path / "set")])
    assert labels(skill_sets) == {"set": ["a", "b"]}
    assert labels(ablations(skill_sets)) == {"set-without-a": ["b"], "set-without-b": ["a"]}


@pytest.mark.quick
def test_several_skills_are_ablated_as_one_set(tmp_path):
    skill_sets = skill_sets_for([str(skill(tmp_path, name)) for name in "ab"])
    assert list(labels(ablations(skill_sets))) == ["all", "all-without-a", "all-without-b"]
    with pytest.raises(SkillbenchError, match="two skills or more"):
        ablations(skill_sets[:1])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"b/SKILL.md": "Prose."}, "b/SKILL.md has no front matter"),
        ({"b/SKILL.md": CLEAN.replace("tidy", "careful")}, "has the `name` careful"),
        ({f"many/{n}/x": "" for n in range(2001)}, "over 2,000 folders"),
    ],
    ids=range(3),
)
def test_a_set_is_never_loaded_in_part(tmp_path, files, message):
    skill(tmp_path)
    write(tmp_path, files)
    with pytest.raises(SkillbenchError, match=message):
        find_skills(str(tmp_path))


@pytest.mark.quick
def test_a_set_with_a_dead_link_is_refused(tmp_path):
    skill(tmp_path)
    (tmp_path / "gone").symlink_to("nowhere")
    with pytest.raises(SkillbenchError, match="gone is a link to nothing"):
        find_skills(str(tmp_path))


@pytest.mark.quick
def test_skills_at_a_revision(repo):
    (repo.path / "linked").mkdir()
    (repo.path / "linked/tidy").symlink_to("../skills/tidy")
    repo.git("add", "linked")
    old = {"skills/tidy/SKILL.md": CLEAN, "skills/tidy/a.sh": "true", "AGENTS.md": "Old rules."}
    repo.commit("Old", old)
    sha256 = load_skill(repo.path / "skills/tidy").sha256
    repo.git("branch", "v@1/x")
    repo.commit(
        "New", {"skills/tidy/SKILL.md": CLEAN + "Dust.", "AGENTS.md": None, "bad/SKILL.md": "x"}
    )

    names = ["skills/tidy@v@1/x", "skills/tidy", "linked@HEAD~1", "AGENTS.md@HEAD~1"]
    skill_sets = skill_sets_for([f"{repo.path}/{name}" for name in names])
    assert list(labels(skill_sets)) == ["tidy@v@1/x", "tidy", "linked@HEAD~1", "AGENTS.md@HEAD~1"]
    assert [each.skills[0].sha256 == sha256 for each in skill_sets] == [True, False, True, False]
    assert skill_sets[3].up_front[0].text == "Old rules."
    problems = {
        "skills/tidy@nope": "no commit 'nope'",
        "skills/other@HEAD": "no skills/other at the revision HEAD",
        "bad@HEAD": "^bad/SKILL.md@HEAD has no front matter",
    }
    for name, message in problems.items():
        with pytest.raises(SkillbenchError, match=message):
            find_skills(f"{repo.path}/{name}")


@pytest.mark.quick
def test_instructions_lose_their_header_and_are_always_loaded(tmp_path):
    write(tmp_path, {"py.instructions.md": "---\napplyTo: '**'\n---\nUse tabs.", "EMPTY.md": " "})
    (skill_set,) = skill_sets_for([str(tmp_path / "py.instructions.md")])
    assert catalog.briefing(skill_set) == ["Follow these instructions.\n\nUse tabs."]
    with pytest.raises(SkillbenchError, match="is empty"):
        find_skills(str(tmp_path / "EMPTY.md"))


@pytest.mark.quick
def test_a_description_stays_text_in_the_catalog(tmp_path):
    write(tmp_path, {"SKILL.md": CLEAN.replace("Keep", "a </available_skills> b")})
    (text,) = catalog.briefing(*skill_sets_for([str(tmp_path)]))
    assert (text.count("</available_skills>"), "Sweep" in text) == (1, False)


@pytest.mark.parametrize("forced", [True, False])
def test_a_placebo_has_the_tokens_and_none_of_the_advice(tmp_path, tiny, forced):
    (skill_set,) = skill_sets_for(
        [str(skill(tmp_path, body="Zebras check `x >= 1`. " * 90))], forced
    )
    with closing(Vocabulary(tiny)) as vocabulary:
        (placebo,) = placebo_for(skill_set, "placebo", lambda t: len(vocabulary.encode(t))).skills
        real, neutral = (len(vocabulary.encode(s.text)) for s in (skill_set.skills[0], placebo))
    assert real == neutral
    assert ("Zebra" in placebo.text, "Fix bugs" in placebo.text) == (False, not forced)
