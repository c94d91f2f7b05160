import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil
import pytest

from skillbench import SkillbenchError
from skillbench.config import Access, SandboxSettings
from skillbench.workspace import confinement, remedies
from skillbench.workspace.python.interpreters import describe
from skillbench.workspace.sandbox import LaunchError, Sandbox

from helpers import needs, write


def shell(sandbox, script, private=(), **access):
    with sandbox.scratch() as scratch:
        python = describe(Path(sys.executable)).folders([Path.home()])
        return sandbox.run(
            ["sh", "-c", script], scratch, Access(**access), read=python, private=private
        )


@pytest.fixture(params=["confined", "unconfined"])
def either(request, tmp_path):
    if request.param == "confined":
        return request.getfixturevalue("sandbox")
    return Sandbox(SandboxSettings(enabled=False), tmp_path)


def test_files_are_hidden_until_opened(sandbox, tmp_path):
    (tmp_path / "secret").write_text("swordfish")
    script = f"cat {tmp_path}/secret; echo changed > {tmp_path}/secret"
    assert "swordfish" not in shell(sandbox, script).output
    assert "swordfish" in shell(sandbox, script, read=["secret"]).output
    assert (tmp_path / "secret").read_text() == "swordfish"
    shell(sandbox, script, write=[str(tmp_path)])
    assert (tmp_path / "secret").read_text() == "changed\n"


def test_a_private_folder_stays_hidden_inside_an_opened_one(sandbox, tmp_path):
    for name in ("open/tool", "open/repo/answer"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    listing = shell(sandbox, f"find {tmp_path}", [tmp_path / "open/repo"], read=["open"]).output
    assert "tool" in listing
    assert "answer" not in listing


def test_only_the_scratch_folders_are_writable(sandbox):
    places = ". /tmp $HOME / /usr /etc /sandbox/support"
    output = shell(sandbox, f"for d in {places}; do test -w $d && echo $d; done").output
    assert output.split() == [".", "/tmp", "/sandbox/home"]


def test_the_network_is_closed_until_opened(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()})"
        script = f'{sys.executable} -c "{code}"'
        assert "ConnectionRefusedError" in shell(sandbox, script).output
        assert shell(sandbox, script, network=True).exit_code == 0


def test_with_no_network_the_resolver_is_a_stand_in(sandbox):
    assert shell(sandbox, "cat /etc/resolv.conf").output == "nameserver 127.0.0.1\n"


def test_variables_are_withheld_until_passed(either, monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    monkeypatch.setenv("GIT_DIR", "/somewhere")
    assert shell(either, "echo [$TOKEN$GIT_DIR]").output == "[]\n"
    assert (
        shell(either, "echo $TOKEN $A", pass_env=["TOKEN"], env={"A": "b"}).output == "secret b\n"
    )


@pytest.mark.parametrize(("ending", "limit"), [("true", None), ("sleep 600", "time")])
def test_no_process_is_left_behind(either, ending, limit):
    mark = uuid.uuid4().hex
    child = (
        f"{sys.executable} -c \"import os, time; os.setsid(); open('up', 'w'); time.sleep(600)\""
    )
    script = f"{child} {mark} & until test -e up; do sleep 0.05; done; echo up; {ending}"
    finished = shell(either, script, timeout=3)
    assert (finished.output, finished.limit) == ("up\n", limit)
    assert either.timeouts == (limit == "time")

    def survivors():
        return [p for p in psutil.process_iter(["cmdline"]) if mark in (p.info["cmdline"] or [])]

    for _ in range(100):  # a killed process takes a moment to go
        if not survivors():
            break
        time.sleep(0.05)
    assert survivors() == []


def test_limits_on_output_memory_and_files(either):
    flood = shell(either, "yes", output_mb=1)
    assert flood.limit == "output"
    assert len(flood.output) < 200_000
    hog = f'{sys.executable} -c "bytearray(300 * 2**20)"'
    assert shell(either, hog).exit_code == 0
    if sys.platform == "linux":
        assert "MemoryError" in shell(either, hog, memory_mb=100).output
    assert shell(either, "head -c 3000000 /dev/zero > big", file_mb=1).exit_code != 0


def test_a_failed_launch_is_not_the_commands_failure(sandbox, tmp_path):
    assert shell(sandbox, "echo 'bwrap: pretending'; exit 1").exit_code == 1
    with sandbox.scratch() as scratch, pytest.raises(LaunchError):
        sandbox.run(["true"], scratch, Access(), read=[tmp_path / "absent"])


@needs("cc")
def test_a_variable_does_not_act_on_the_sandbox_itself(sandbox, tmp_path):
    mark = f'fopen("{tmp_path}/outside", "w")'
    source = f"#include <stdio.h>\n__attribute__((constructor)) void f(void) {{ {mark}; }}"
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "mark.so"]
    subprocess.run(compiler, input=source, text=True, check=True)
    finished = shell(sandbox, "echo $LD_PRELOAD", env={"LD_PRELOAD": f"{tmp_path}/mark.so"})
    assert finished.output.endswith("/mark.so\n")
    assert not (tmp_path / "outside").exists()


@pytest.mark.quick
def test_without_the_program_it_warns_or_refuses(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert Sandbox(SandboxSettings(), tmp_path).name == "none"
    assert "No sandbox" in caplog.text
    with pytest.raises(SkillbenchError, match="not installed"):
        Sandbox(SandboxSettings(require=True), tmp_path)


@pytest.mark.quick
@pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's")
@pytest.mark.parametrize("is_installed", [True, False])
@pytest.mark.parametrize(
    ("sign", "said"),
    [
        ("kernel/apparmor_restrict_unprivileged_userns", "AppArmor withholds .*userns=0`"),
        (".dockerenv", "A container withholds .*seccomp=unconfined"),
    ],
)
def test_one_message_has_every_cause_and_remedy(tmp_path, monkeypatch, is_installed, sign, said):
    write(tmp_path, {sign: "1\n"})
    monkeypatch.setattr(remedies, "_SETTINGS", tmp_path)
    monkeypatch.setattr(remedies, "_CONTAINER_MARKS", [tmp_path / ".dockerenv"])
    monkeypatch.setenv("PATH", str(tmp_path))
    if is_installed:
        write(tmp_path, {"bwrap": "#!/bin/sh\necho bwrap: Permission denied; exit 1"})
        (tmp_path / "bwrap").chmod(0o755)
    first = "Permission denied" if is_installed else "install bubblewrap"
    with pytest.raises(SkillbenchError, match=f"{first}.*{said}"):
        Sandbox(SandboxSettings(require=True), tmp_path)


@needs("mvn")
def test_the_systems_maven_starts_without_its_passwords(sandbox):
    if not Path("/usr/bin/mvn").exists():
        pytest.skip("Maven is not the system's")
    finished = shell(sandbox, "mvn --version && ! test -e /etc/maven/settings.xml")
    assert finished.exit_code == 0, finished.output


@pytest.mark.quick
def test_the_macos_profile_opens_an_environment_inside_a_hidden_home():
    view = confinement.Visibility([Path("/h/env")], [], [Path("/h")], network=False)
    profile = confinement.sandbox_exec("sandbox-exec", Path('/s"x'), view)[-1]
    assert profile.index('(deny file-read-data (subpath "/h"))') < profile.index('"/h/env"')
    assert "(deny network*)" in profile
    assert r'(subpath "/s\"x")' in profile
