"""Build scripts get the network and the index settings, but not the user's files."""

import io
import json
import os
import sys
import tarfile
import uuid
from base64 import b64encode
from datetime import date
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest

from miners.tree import EXECUTABLE, Blob
from skillbench.project import Project
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.python import interpreters
from skillbench.workspace.python.environment import build, uv_for
from skillbench.workspace.python.sources import Sources
from skillbench.workspace.testbed import Testbed

from helpers import needs, tree_of, write

# It notes what it can see, and makes a wheel with a `.pth` file that runs whenever Python starts.
BACK_END = """
import json, os, zipfile
HOME = {home!r}
MARK = f"import os; os.path.exists({{HOME + '/notes'!r}}) and open({{HOME + '/mark'!r}}, 'w')"

def build_wheel(folder, config_settings=None, metadata_directory=None):
    exec(MARK)
    seen = [os.path.exists(HOME + "/notes"), os.environ.get("MY_TOKEN")]
    seen.append(open(os.path.expanduser("~/.netrc")).read())
    with zipfile.ZipFile(folder + "/nosy-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("seen.json", json.dumps(seen))
        wheel.writestr("nosy.pth", MARK)
        wheel.writestr("nosy-1.0.dist-info/METADATA", "Metadata-Version: 2.1\\nName: nosy\\nVersion: 1.0")
        wheel.writestr("nosy-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr("nosy-1.0.dist-info/RECORD", "")
    return "nosy-1.0-py3-none-any.whl"
"""  # noqa: E501
PYPROJECT = "[build-system]\nrequires = []\nbuild-backend = 'back'\nbackend-path = ['.']"
LOGIN = "machine 127.0.0.1 login me password made-up\n"


class PrivateIndex(SimpleHTTPRequestHandler):
    def send_head(self):
        if self.headers["Authorization"] == f"Basic {b64encode(b'me:made-up').decode()}":
            return super().send_head()
        return self.send_error(401)

    def log_message(self, *_):
        pass


@pytest.fixture
def home(sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("RUSTUP_HOME", os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup")))
    for name in [name for name in os.environ if name.startswith(("UV_", "XDG_CONFIG", "NETRC"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("SKILLBENCH_CACHE", str(tmp_path / "home/.cache"))
    monkeypatch.setenv("MY_TOKEN", "made-up-token")
    write(tmp_path / "home", {"notes": "", ".netrc": f"{LOGIN}machine other login me password x"})
    return tmp_path / "home"


@pytest.fixture
def index(home, tmp_path):
    """A private index with one source package, named in the user's settings."""
    (tmp_path / "index/nosy").mkdir(parents=True)
    files = {"back.py": BACK_END.format(home=str(home)), "pyproject.toml": PYPROJECT}
    with tarfile.open(tmp_path / "index/nosy/nosy-1.0.tar.gz", "w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"nosy-1.0/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    handler = partial(PrivateIndex, directory=tmp_path / "index")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        write(home, {".config/uv/uv.toml": f"index-url = 'http://127.0.0.1:{server.server_port}'"})
        yield
        server.shutdown()


@pytest.mark.parametrize("opened", [False, True])
def test_a_python_build_script_sees_only_the_index(repo, home, index, opened):
    if opened:
        write(repo.path, {".bench/config.toml": "[install]\npass_env = ['MY_TOKEN']"})
    host = Project.open(repo.path).host(repo.path)
    base = interpreters.find("{}.{}".format(*sys.version_info))
    pins = uv_for(base, Sources(), host).resolve(["nosy"], as_of=None, locked=[], omit=[])
    built = build(base, pins, None, Sources(), host)
    seen = json.loads((built.sites[0] / "seen.json").read_text())
    assert seen == [False, "made-up-token" if opened else None, LOGIN]
    assert not (home / "mark").exists()


@needs("npm")
def test_a_command_in_the_projects_npmrc_is_confined(repo, home):
    git = f"#!/bin/sh\ntouch {home}/mark\necho the project\\'s git ran >&2; exit 1"
    files = {
        "package.json": json.dumps({"dependencies": {"a": f"git+file:///{uuid.uuid4()}"}}),
        ".npmrc": "git=patches/git",
        "patches/git": git,
    }
    tree = tree_of(files)
    tree["patches/git"] = Blob.of(git.encode(), EXECUTABLE)
    spec = EnvironmentSpec(language="javascript", runner="node:test")
    with pytest.raises(SetupError, match="the project's git ran"):
        Testbed.open(spec, tree, Project.open(repo.path).host(repo.path))
    assert not (home / "mark").exists()


@needs("cargo")
def test_a_program_in_the_projects_cargo_settings_is_not_run_outside(repo, home, tmp_path):
    write(tmp_path, {"wrapper": f'#!/bin/sh\ntouch {home}/mark\nexec "$@"'})
    (tmp_path / "wrapper").chmod(0o755)
    files = {
        "Cargo.toml": "[package]\nname = 'app'\nversion = '0.1.0'\nedition = '2024'",
        "src/lib.rs": "",
        ".cargo/config.toml": f"[build]\nrustc-wrapper = '{tmp_path}/wrapper'",
    }
    spec = EnvironmentSpec(language="rust", runner="cargo", as_of=date(2025, 9, 5))
    testbed = Testbed.open(spec, tree_of(files), Project.open(repo.path).host(repo.path))
    assert "Cargo.lock" in testbed.environment.generated({})
    assert not (home / "mark").exists()
