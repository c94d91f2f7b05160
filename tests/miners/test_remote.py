"""Repositories that are named by a URL."""

import os
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest

import skillbench
from miners.git import HistoryError
from miners.remote import clone, without_credentials

from helpers import BUG, FIX, TEST, Repo, cli, write


@contextmanager
def serving(handler):
    """Yield the host and port of a server on loopback."""
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class AsksForPassword(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(401)
        self.send_header("WWW-Authenticate", 'Basic realm="git"')
        self.end_headers()


@pytest.fixture
def plain_git(monkeypatch):
    """No proxy, credential helper or password dialog of the developer's."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for name in ("GIT_ASKPASS", "SSH_ASKPASS", "GIT_TERMINAL_PROMPT"):
        monkeypatch.delenv(name, raising=False)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_url_is_cloned_into_the_cache_and_fetched_again(repo, tmp_path):
    repo.commit("Start", {"app.py": BUG})
    write(tmp_path, {"elsewhere/.keep": ""})
    root, url = tmp_path / "elsewhere", repo.path.as_uri()
    assert not skillbench.mine(url, miner="replay", root=root).tasks
    repo.commit("Two", {"app.py": FIX, "test_a.py": TEST})
    (task,) = skillbench.mine(url, miner="replay", root=root).tasks
    assert task.origin.repository == url
    fresh = {"SKILLBENCH_CACHE": str(tmp_path / "another machine")}
    assert "+    return 2" in cli(root, "show", task.id, env=fresh).stdout
    assert "Can't fetch" in cli(root, "mine", url + "-absent", code=2).stderr


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_cloning_with_submodules_from_inside_a_git_hook(tmp_path, monkeypatch, algorithm):
    names = ("inner", "outer", "hooked")
    inner, outer, hooked = (Repo(tmp_path / name, f"--object-format={algorithm}") for name in names)
    inner.commit("Start", {"lib.py": "x = 1\n"})
    hooked.commit("Start", {"own.py": ""})
    outer.git("-c", "protocol.file.allow=always", "submodule", "add", inner.path.as_uri(), "a;b")
    outer.commit("Start", {"app.py": BUG})
    before = files_in(hooked.path)
    inherited = {
        "GIT_ALLOW_PROTOCOL": "file",
        "GIT_WORK_TREE": hooked.path,
        "GIT_DIR": hooked.path / ".git",
        "GIT_COMMON_DIR": hooked.path / ".git",
        "GIT_INDEX_FILE": hooked.path / ".git/index",
        "GIT_OBJECT_DIRECTORY": hooked.path / ".git/objects",
        "GIT_NAMESPACE": "other",
    }
    for name, value in inherited.items():
        monkeypatch.setenv(name, str(value))

    clone(outer.path.as_uri(), tmp_path / "cache", update=True)
    head = outer.commit("Two", {"app.py": FIX})
    history = clone(outer.path.as_uri(), tmp_path / "cache", update=True)
    assert history.commit().id == head
    assert history.tree(head)["a;b/lib.py"].read() == b"x = 1\n"
    assert files_in(hooked.path) == before


@pytest.mark.quick
def test_credentials_are_not_written_to_the_clone(repo, tmp_path, plain_git):
    head = repo.commit("Start", {"app.py": BUG})
    repo.git("update-server-info")
    with serving(partial(SimpleHTTPRequestHandler, directory=repo.path)) as host:
        history = clone(f"http://me:s3cret@{host}/.git", tmp_path / "cache", update=True)
    assert (history.commit().id, history.url) == (head, f"http://{host}/.git")
    assert not [path for path, data in files_in(tmp_path / "cache").items() if b"s3cret" in data]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("credentials", "reason"),
    [("", "terminal prompts disabled"), ("s3cret@", "prompts disabled"), ("me:s3cret@", "failed")],
)
def test_a_refusal_shows_no_credentials_and_asks_for_none(tmp_path, plain_git, credentials, reason):
    with serving(AsksForPassword) as host, pytest.raises(HistoryError, match=reason) as caught:
        clone(f"http://{credentials}{host}/a.git", tmp_path / "cache", update=True)
    assert "s3cret" not in str(caught.value)
    assert not [path for path in (tmp_path / "cache").iterdir() if path.is_dir()]


@pytest.mark.quick
def test_credentials_are_taken_out_of_addresses():
    text = "https://me:t0k@n@host/a@b.git and ssh://git@host/c"
    assert without_credentials(text) == "https://host/a@b.git and ssh://git@host/c"
