"""A run that is ended in mid-trial leaves no tree behind."""

import os
import signal
import subprocess

import pytest

from helpers import COMMAND, cli, task, wait_until, write


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGHUP])
def test_a_killed_runs_tree_is_gone_by_the_next_run(sandbox, tmp_path, ending):
    task(tmp_path)
    write(tmp_path, {"tmp/skillbench-demo/notes.txt": "The user's own."})
    temporary, env = tmp_path / "tmp", {"TMPDIR": str(tmp_path / "tmp")}
    command = "mkdir -p locked/in; chmod 0 locked; touch started; sleep 600"
    argv = ["env", "--default-signal=HUP", *COMMAND, "score", "--agent-cmd", command]
    with subprocess.Popen(argv, cwd=tmp_path, env=os.environ | env) as run:
        try:
            wait_until(lambda: any(temporary.glob("*/tree/started")), run)
            if ending == signal.SIGKILL:
                cli(tmp_path, "score", "--agent", "noop", env=env)
                assert any(temporary.glob("*/tree/started")), "a live run's tree was deleted"
        finally:
            run.send_signal(ending)
    if ending == signal.SIGKILL:
        cli(tmp_path, "score", "--agent", "noop", env=env)
    assert os.listdir(temporary) == ["skillbench-demo"]
