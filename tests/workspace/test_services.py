"""Tests that need things, proved on a SQL migration against a real PostgreSQL."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
from threading import Thread
from types import SimpleNamespace

import pytest

from skillbench.config import Access

from helpers import BUG, FIX, TEST, cli, mine_one, needs, outcomes, rows, write

CONFTEST = """
    import os, pathlib, pg8000.native, pytest

    @pytest.fixture(scope="session")
    def db():
        db = pg8000.native.Connection("postgres", port=int(os.environ["PGPORT"]))
        for migration in sorted(pathlib.Path("migrations").glob("*.sql")):
            db.run(migration.read_text())  # fails unless the database was reset
        return db
"""
MIGRATION = "ALTER TABLE users ADD email text"


@pytest.fixture
def postgres():
    programs = max(glob.glob("/usr/lib/postgresql/*/bin"), default=None)
    if programs is None and "CI" not in os.environ:
        pytest.skip("PostgreSQL is not installed")
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, user or os.geteuid())
        os.chmod(folder, 0o755)

        def run(program, *arguments):
            argv = [f"{programs}/{program}", "-D", f"{folder}/data", *arguments]
            return subprocess.run(argv, user=user, cwd=folder, stdout=subprocess.DEVNULL).returncode

        options = f"-h 127.0.0.1 -p {port} -k {folder} -F"
        assert run("initdb", "--no-sync", "-A", "trust", "-U", "postgres") == 0
        assert run("pg_ctl", "-o", options, "-l", f"{folder}/log", "start") == 0
        yield SimpleNamespace(port=port, folder=folder, stop=lambda: run("pg_ctl", "stop"))
        run("pg_ctl", "stop", "-m", "immediate")


@needs("psql")
def test_a_migration(repo, sandbox, postgres):
    before = {
        "requirements.txt": "pg8000",
        "migrations/001_users.sql": "CREATE TABLE users (name text)",
        "tests/conftest.py": CONFTEST,
    }
    test = "def test_email(db):\n    assert db.run('SELECT email FROM users') == []\n"
    after = {"migrations/002_email.sql": MIGRATION, "tests/test_users.py": test}
    config = f"[tests]\nenv = {{PGPORT = '{postgres.port}'}}\n"
    write(repo.path, {".bench/config.toml": config})
    assert "`tests.ports`" in mine_one(repo, before, after).remedy

    reset = "psql -h 127.0.0.1 -U postgres -c 'DROP TABLE IF EXISTS users'"
    write(
        repo.path, {".bench/config.toml": f'{config}ports = [{postgres.port}]\nreset = "{reset}"'}
    )
    assert "small migration" in cli(repo.path, "mine", "--miner=replay").stdout
    own = f"echo '{MIGRATION}' > migrations/002_other.sql"
    assert outcomes(repo, own, agents=["reference", "noop"]) == ["passed", "no edit", "passed"]

    postgres.stop()
    (row,) = rows(cli(repo.path, "score", "--agent=reference"))
    assert (row["outcome"], row["score"], row["failure_mode"]) == ("error", "", "service down")
    for command in (["mine", "--miner=replay", "--force"], ["check", "--prune"]):
        assert f"Nothing answers on port {postgres.port}" in cli(repo.path, *command, code=2).stderr


@needs("psql")
def test_only_the_named_port_and_socket_are_open(sandbox, postgres):
    def reaches(host, **opened):
        with sandbox.scratch() as scratch:
            argv = [
                "psql",
                "-h",
                host,
                "-p",
                str(postgres.port),
                "-U",
                "postgres",
                "-c",
                "SELECT 1",
            ]
            argv[0] = max(glob.glob("/usr/lib/postgresql/*/bin/psql"))
            return sandbox.run(argv, scratch, Access(**opened)).exit_code == 0

    assert reaches("localhost", ports=[postgres.port])
    assert not reaches("localhost", ports=[postgres.port - 1])
    assert reaches(postgres.folder, sockets=[f"{postgres.folder}/.s.PGSQL.{postgres.port}"])
    assert not reaches(postgres.folder)


def test_a_service_that_dies_during_the_tests_is_an_error(calc, sandbox):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        write(calc.path, {".bench/config.toml": f"[tests]\nports = [{port}]"})
        # It answers the check that comes before the first run of tests, and no other.
        closer = Thread(target=lambda: (server.accept()[0].close(), server.close()))
        closer.start()
        assert outcomes(calc, agents=["noop"], tasks=[calc.add]) == ["service down"]
        closer.join()


def test_untracked_files_and_secrets_reach_tests_but_not_statements(repo, sandbox, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2hunter2")
    config = "[tests]\nfiles = ['.env', 'app.py']\npass_env = ['TOKEN']\nsetup = 'cp .env made'"
    write(repo.path, {".bench/config.toml": config})
    test = "import os\n" + TEST.replace(
        "== 2", "== 2, os.environ['TOKEN'] + ' ' + open('made').read()"
    )
    repo.commit("Start", {"app.py": BUG})
    repo.commit("Two", {"app.py": FIX, "test_a.py": test})
    assert "`tests.files` names .env" in cli(repo.path, "mine", "--miner=replay", code=2).stderr
    write(repo.path, {".env": "KEY=swordfish"})
    mined = cli(repo.path, "mine", "--miner=replay", "--json").stdout
    assert "AssertionError: $TOKEN KEY=$KEY" in mined
    assert "hunter2" not in mined
    assert outcomes(repo, "test ! -e .env && sed -i s/1/2/ app.py") == ["passed"]
