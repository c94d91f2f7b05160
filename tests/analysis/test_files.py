"""CSVs that a spreadsheet has saved, and the files that a report, a baseline or a gate writes."""

import os

import pytest

import skillbench
from skillbench import SkillbenchError, compare

from helpers import Repo, run

pytestmark = pytest.mark.quick

IDS = ["007", "1234e5", "1-2", "0.50", "plain"]
SAVED_IDS = ["7", "1,23E+08", "01. Feb", "0,5", "plain"]


def with_ids(path, ids, scores, hashed=True):
    hashes = {"task_sha256": lambda arm, task, _: f"hash{task}" if hashed else ""}
    return run(path, scores, task_id=lambda arm, task, _: ids[task], temperature=0, **hashes)


@pytest.mark.parametrize(
    ("true", "false"),
    [("WAHR", "FALSCH"), ("VRAI", "FAUX"), ("ИСТИНА", "ЛОЖЬ"), ("DOĞRU", "YANLIŞ"), (1, 0)],
)
def test_booleans_in_other_languages(tmp_path, true, false):
    path = run(tmp_path / "a.csv", {"none": [100]}, cached=true, pinned=false)
    assert list(skillbench.load(path)["cached"]) == [True]
    assert "Not pinned" in compare(path).notes[0]


def test_an_unknown_boolean_is_not_guessed(tmp_path):
    with pytest.raises(SkillbenchError, match="line 2: pinned is 'EKKI'; write it as true or"):
        compare(run(tmp_path / "a.csv", {"none": [100]}, pinned="EKKI"))


@pytest.mark.parametrize(
    ("ids", "saved", "hashed"),
    [(IDS, SAVED_IDS, True), (["007", "1234e5", *"abc"], ["7", "123400000", *"abc"], False)],
)
def test_ids_that_became_numbers_or_dates(tmp_path, ids, saved, hashed):
    clean = with_ids(tmp_path / "a.csv", ids, {"none": [100] * 5}, hashed)
    skillbench.baseline(clean, root=tmp_path)
    again = with_ids(tmp_path / "b.csv", saved, {"none": [0, *[100] * 4]}, hashed)
    (arm,) = skillbench.gate(again, root=tmp_path).arms
    assert (arm.status, [task.task_id for task in arm.fallen]) == ("regression", ["007"])
    other = with_ids(tmp_path / "c.csv", saved, {"tdd": [0] * 5}, hashed)
    assert compare([clean, other]).pairs[0].losses == 5


def test_two_ids_that_became_one_number(tmp_path):
    with pytest.raises(SkillbenchError, match="spreadsheet made two ids into one"):
        compare(with_ids(tmp_path / "a.csv", ["7", "7"], {"none": [0, 100]}))


@pytest.fixture
def write(tmp_path):
    csv = run(tmp_path / "a.csv", {"none": [100]})
    skillbench.baseline(csv, root=tmp_path)

    def write(what, path):
        if what in ("report", "baseline"):
            return getattr(skillbench, what)(csv, out=path)
        return skillbench.gate(csv, root=tmp_path, **{what: path})

    return write


OUTPUTS = ["report", "baseline", "markdown", "junit", "svg"]


@pytest.mark.parametrize("what", OUTPUTS)
def test_only_our_own_files_are_replaced(write, tmp_path, what):
    mine, link = tmp_path / "mine.html", tmp_path / "link.html"
    mine.write_text("<title>skillbench notes</title>")
    link.symlink_to(mine)
    for path in (mine, link):
        with pytest.raises(SkillbenchError, match="that skillbench wrote"):
            write(what, path)
    assert mine.read_text() == "<title>skillbench notes</title>"

    mine.write_text("")
    write(what, mine)
    write(what, link)
    assert (link.is_symlink(), "none" in mine.read_text()) == (True, True)


@pytest.mark.parametrize("what", OUTPUTS)
def test_a_pipe_is_written_through(write, tmp_path, what):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(what, pipe)
        assert (pipe.is_fifo(), b"none" in reader.read()) == (True, True)


def test_a_report_with_traces_cannot_be_committed_by_accident(tmp_path):
    repo, csv = Repo(tmp_path / "repo"), run(tmp_path / "a.csv", {"none": [100]})
    for name in ("report.html", "my docs/[a] *.html"):
        skillbench.report(csv, out=repo.path / name)
    shared = skillbench.report(csv, out=repo.path / "shared.html", traces=False)
    repo.git("add", "--all")
    assert repo.git("ls-files") == "shared.html"
    with pytest.raises(SkillbenchError, match="Git tracks"):
        skillbench.report(csv, out=shared)


def test_a_broken_run_in_a_folder_is_named_and_stops_no_other(tmp_path, caplog):
    broken = run(tmp_path / "a.csv", {"none": ["lots"]})
    with pytest.raises(SkillbenchError, match="line 2: score is 'lots'"):
        compare(tmp_path)
    good = run(tmp_path / "b.csv", {"none": [0] * 10, "tdd": [100] * 10})
    assert [pair.verdict for pair in compare(tmp_path).pairs] == ["helps"]
    assert "a.csv, line 2: score is 'lots'" in caplog.text
    with pytest.raises(SkillbenchError, match="line 2: score is 'lots'"):
        compare([broken, good])
