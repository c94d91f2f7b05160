import shutil
import socket
import sys
import threading

import pytest

import skillbench
from miners.bundle import RepoBundle
from miners.history import History
from skillbench import SkillbenchError

from helpers import Repo, cli, column, git, rows, skill, task, traces, wait_until, write

OWN_TO_A_RUN = {"run_id", "started_at", "sitting", "trial_id", "seconds", "grade_seconds"}


def lasting(path):
    return [{name: row[name] for name in row.keys() - OWN_TO_A_RUN} for row in rows(path)]


def once(condition, then):
    def watch():
        wait_until(condition)
        then()

    (thread := threading.Thread(target=watch, daemon=True)).start()
    return thread


def test_a_worker_killed_mid_run_costs_no_rows(calc, tiny, cluster, tmp_path, caplog):
    task(calc.path, files={"workspace/a.txt": "A.", "solution/done.txt": ""})
    given = {"root": calc.path, "models": [tiny.name], "agents": ["edit", "reference"]}
    given |= {"skills": [skill(tmp_path)], "temperature": 1.0, "max_tokens": 8, "no_cache": True}
    (calc.path / "other.gguf").symlink_to(tiny.path)
    given["models"].append(calc.path / "other.gguf")  # which only shapes the prompt
    given["arms"] = [f"{tiny.name}/edit/none", f"{tiny.name}/edit/careful", "reference/none"]
    local = skillbench.score(**given)

    scratch = tmp_path / "doomed"
    scratch.mkdir()
    doomed, _ = cluster.add_worker(TMPDIR=str(scratch)), cluster.add_worker()
    killer = once(lambda: any(scratch.glob("skillbench-*/tree/src")), doomed.kill)
    remote = skillbench.score(**given, scheduler=cluster.address)
    assert not killer.is_alive()
    assert "is gone. Another will do its work" in caplog.text
    assert lasting(remote) == lasting(local)
    assert column(rows(remote), "outcome").count(("passed",)) == 3
    assert skillbench.show(calc.add, run=remote, arm="reference/none")


def test_a_wrong_pin_and_a_lost_scheduler(tiny, cluster, tmp_path, monkeypatch):
    """The worker's cache holds other weights under the pinned name."""
    copy = tmp_path / "cache" / tiny.path.relative_to(tiny.path.parents[2])
    write(copy.parent, {copy.name: "Other weights."})
    cluster.add_worker(SKILLBENCH_CACHE=str(tmp_path / "cache"))
    task(tmp_path)
    with pytest.raises(SkillbenchError, match=r"worker at tcp:.* weights of .* changed"):
        skillbench.score(root=tmp_path, models=[tiny.name], scheduler=cluster.address)
    assert not (tmp_path / "results").exists()

    monkeypatch.setattr("skillbench.integrations.dask.executor.CONNECT_SECONDS", 2)
    once(lambda: any(map(rows, tmp_path.glob("results/*.csv"))), cluster.scheduler.kill)
    with pytest.raises(SkillbenchError, match=r"scheduler .* is gone"):
        skillbench.score(root=tmp_path, agents=["noop"], repeats=200, scheduler=cluster.address)
    (path,) = tmp_path.glob("results/*.csv")
    assert 0 < len(rows(path)) < 200
    assert len(rows(skillbench.score(root=tmp_path, resume=path))) == 200


def test_no_scheduler_or_no_dask(tmp_path, monkeypatch):
    task(tmp_path)
    monkeypatch.setattr("skillbench.integrations.dask.executor.CONNECT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for address in (f"tcp://127.0.0.1:{silent.getsockname()[1]}", "carrier-pigeon://127.0.0.1"):
            with pytest.raises(SkillbenchError, match="No Dask scheduler answers"):
                skillbench.score(root=tmp_path, agents=["noop"], scheduler=address)
    monkeypatch.setitem(sys.modules, "distributed", None)  # as if it were not installed
    with pytest.raises(SkillbenchError, match=r"\.\[cluster\]"):
        skillbench.score(root=tmp_path, agents=["noop"], scheduler=address)


@pytest.mark.parametrize("clone", ["--depth=3", "--filter=blob:none", "sha256"])
def test_a_bundle_holds_what_its_commits_need(tmp_path, clone):
    options = ["--object-format=sha256"] * (clone == "sha256")
    repo, inner = Repo(tmp_path / "repo", *options), Repo(tmp_path / "inner", *options)
    inner.commit("Start", {"lib.py": "inner = 1"})
    repo.commit("Start", {"old.py": "An earlier file."})
    repo.commit("Second", {"old.py": None, "café.py": "a = 1"})
    repo.git("tag", "-a", "-m", "One", "v1.0")
    allow = ["-c", "protocol.file.allow=always"]
    repo.git(*allow, "submodule", "add", inner.path, "vendor/inner")
    wanted = repo.commit("Third", {"café.py": "a = 2"})
    repo.commit("Fourth", {"later.py": "A later file."})
    place = repo.path
    if clone != "sha256":
        repo.git("config", "uploadpack.allowFilter", "true")
        git(tmp_path, *allow, "clone", clone, "--recurse-submodules", place.as_uri(), "clone")
        place = tmp_path / "clone"
    history = History(place, tmp_path / "cache")
    files = {path: blob.read() for path, blob in history.tree(wanted).items()}
    bundles = [RepoBundle.of(history, [wanted], with_past) for with_past in (False, True)]
    for source in {place, repo.path, inner.path}:
        shutil.rmtree(source)

    for number, bundle in enumerate(bundles):
        bundle.unpack(tmp_path / f"copy{number}")
        copy = History(tmp_path / f"copy{number}", tmp_path / "cache")
        assert {path: blob.read() for path, blob in copy.tree(wanted).items()} == files
    assert files["vendor/inner/lib.py"] == b"inner = 1"
    assert copy.nearest_tag(wanted) == "v1.0"
    assert copy.git.read("HEAD:later.py") is None


def test_a_client_with_no_sandbox_gives_a_worker_no_shell(tiny, cluster, tmp_path, sandbox):
    cluster.add_worker()
    task(tmp_path, max_steps=1)
    (programs := tmp_path / "bin").mkdir()  # without bubblewrap
    (programs / "git").symlink_to(shutil.which("git"))
    score = ["score", "--model", tiny.name, "--max-tokens", "2", "--scheduler", cluster.address]
    done = cli(tmp_path, *score, env={"PATH": str(programs)})
    assert column(rows(done), "sandbox") == [("bubblewrap",)]
    (trace,) = traces(next(tmp_path.glob("results/*.csv")))
    assert "- read:" in trace["turns"][0]["prompt"]
    assert "- run:" not in trace["turns"][0]["prompt"]
