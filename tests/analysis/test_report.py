"""The report in a real browser, and the notebooks in a real kernel."""

import re
import shutil
from pathlib import Path

import nbclient
import nbformat
import pytest
from playwright.sync_api import sync_playwright

import skillbench

from helpers import cli, needs, run, skill, task

ROOT = Path(__file__).parents[2]
HOSTILE = "</pre><img src=x onerror=alert(1)>$\\frac{"


@pytest.fixture
def runs(tmp_path, sandbox):
    task(tmp_path, {"file": "done.txt", "contains": "img"}, statement=HOSTILE)
    command = 'test ! -d .agents || cp "$SKILLBENCH_PROMPT_FILE" done.txt'
    skillbench.score(root=tmp_path, agent_cmd=command, skills=[skill(tmp_path)])
    for day, scores in (("01", [0] * 9), ("02", [100] * 9)):
        columns = {"started_at": f"2026-01-{day}", "output_tokens": 9, "skills_sha256": day}
        run(tmp_path / f"results/{day}.csv", {"none": [0] * 9, HOSTILE: scores}, **columns)
    return tmp_path


@needs("chromium")
def test_the_report_in_a_browser(runs):
    path = runs / cli(runs, "report").stdout.strip()
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page, requests = browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert requests == [path.as_uri()]
        assert page.locator("h2").first.inner_text() == "Helps"
        assert f"{HOSTILE}@02 helps: +100.0 points" in page.locator(".helps").first.inner_text()
        assert page.locator("#figures caption").first.inner_text() == "Arms"
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 4

        page.locator("#tasks").get_by_text("job", exact=True).click()
        trials = page.locator(".task[open] .trial")
        for trial in trials.all():
            trial.locator("summary").first.click()
        assert trials.last.locator(".plus").last.inner_text() == f"+{HOSTILE}"
        for width, is_side_by_side in ((1280, True), (360, False)):
            page.set_viewport_size({"width": width, "height": 800})
            left, right = (trial.bounding_box() for trial in trials.all())
            assert (left["y"] == right["y"]) == is_side_by_side
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_report_can_leave_the_code_out(runs):
    whole, bare = (
        skillbench.report(runs / "results", traces=traces, out=runs / f"{traces}.html").read_text()
        for traces in (True, False)
    )
    assert ("diff --git" in whole, "diff --git" in bare) == (True, False)


@pytest.mark.quick
def test_a_reply_is_shown_once_with_its_count(tmp_path):
    scores, miners = {"none": [[100, 0, 0, 0]] * 2}, lambda _, task, __: ("replay", "mutate")[task]
    replies = {"output_sha256": lambda _, __, repeat: "aabc"[-repeat]}
    path = run(tmp_path / "a.csv", scores, miner=miners, **replies)
    page = skillbench.report(path, out=tmp_path / "a.html").read_text()
    attempts = [("2", "failed"), ("1", "passed"), ("1", "failed")]
    assert re.findall(r"<summary>(\d) \W (\w+)", page) == attempts * 2
    assert re.findall("<h3>(.*?)<", page) == ["Commits", "Mutants"]


def execute(path):
    notebook = nbformat.read(path, 4)
    nbclient.execute(
        notebook, cwd=str(path.parent), extra_arguments=["--HistoryManager.enabled=False"]
    )
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_the_notebooks_run_on_the_samples(path):
    assert any("image/png" in output.get("data", {}) for output in execute(path))


def test_copied_notebooks_run_on_the_plainest_csv(tmp_path):
    (tmp_path / 'my "runs"').mkdir()
    (tmp_path / 'my "runs"/a.csv').write_text(
        "task_id,arm,repeat,outcome,score\na,none,1,passed,100"
    )
    cli(tmp_path, "notebooks", "--results", 'my "runs"')
    assert [bool(execute(path)) for path in tmp_path.glob("notebooks/*")] == [True] * 3
    assert "exists already" in cli(tmp_path, "notebooks", code=2).stderr
