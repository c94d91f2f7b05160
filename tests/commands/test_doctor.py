import json

import skillbench

from helpers import BUG, FIX, TEST, cli


def test_a_sound_set_up(calc, tiny, sandbox):
    skillbench.pin(tiny.name, root=calc.path)
    sandboxed, tests, model = cli(calc.path, "doctor").stdout.splitlines()
    assert sandboxed == "ok       sandbox  bubblewrap works."
    assert "4 tests passed, with pytest and Python 3." in tests
    assert "smollm2-135m matches its pin" in model


def test_each_part_is_checked_and_nothing_is_written(repo):
    repo.commit("Start", {"app.py": BUG, "pytest.ini": "[pytest]\naddopts = --odd-option"})
    repo.commit("Two", {"app.py": FIX, "test_a.py": TEST})
    _, tests, model = json.loads(cli(repo.path, "doctor", "--json", code=2).stdout)
    assert (tests["status"], model["status"]) == ("problem", "ok")
    assert "unrecognized arguments: --odd-option" in tests["text"]
    assert "plugin is missing. Add it to `tests.requirements`" in tests["text"]
    assert repo.git("status", "--porcelain") == ""
