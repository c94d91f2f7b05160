"""Made-up secrets, and the files that they must not reach."""

import gzip
import zipfile
from base64 import b64encode

import pytest

import skillbench
from skillbench.config import Access
from skillbench.runs.redaction import _trace, _with_repetition
from skillbench.tasks.trace import Trace, Turn, without_repetition
from skillbench.workspace.secrets import Redactor, secrets_given, secrets_in_file

from helpers import column, rows, task, traces, write

KEY = "sk-made-up-7Qx2Lm9Rb4Tz8Vw1Nc6Hd3Kf5"
DOT_ENV = """
export DATABASE_URL="postgresql://app:tr0ub%40dor@localhost:5432/app"
SMTP_PASSWORD='two words here'
PIN_SECRET=48151
STAGE=development
DB_PASSWORD=postgres
-----BEGIN KEY-----
MIIEvQmadeUp0BAQEFAASCBKcwggSj
"""


@pytest.fixture
def redactor(monkeypatch):
    monkeypatch.setenv("STRIPE", KEY)
    access = Access(pass_env=["STRIPE"], env={"API_TOKEN": "t0ken\\made'up", "MODE": "--strict-1"})
    return Redactor().including([*secrets_given(access), *secrets_in_file(DOT_ENV)])


@pytest.mark.quick
@pytest.mark.parametrize(
    ("text", "clean"),
    [
        (f"bad key {KEY}.", "bad key $STRIPE."),
        (f"assert '{KEY[:12]}...{KEY[-13:]}' == ''", "assert '$STRIPE...$STRIPE' == ''"),
        (f"Incorrect key: {KEY[:6]}********{KEY[-4:]}", "Incorrect key: $STRIPE********$STRIPE"),
        (f"{KEY[:22]}\n{KEY[22:]}", "sk-made-up-$STRIPE\n$STRIPE"),
        ("login failed for tr0ub@dor", "login failed for $DATABASE_URL"),
        ("'postgresql://app:tr0u...432/app'", "'$DATABASE_URL...$DATABASE_URL'"),
        (repr("t0ken\\made'up"), '"$API_TOKEN"'),
        ("said two words here", "said $SMTP_PASSWORD"),
        ("pin 48151, id 9481519", "pin $PIN_SECRET, id 9481519"),
        ("MIIEvQmadeUp0BAQEFAASCBKcwggSj", "$SECRET"),
        ("development on postgres at localhost:5432/x --strict-1", None),
    ],
)
def test_a_secret_is_hidden_however_it_is_printed(redactor, text, clean):
    assert redactor.redact(text) == (clean or text)
    assert redactor.finds(text) == bool(clean)


@pytest.mark.quick
@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_key_in_a_basic_header_is_hidden(redactor, user):
    header = b64encode(f"{user}:{KEY}".encode()).decode()
    assert header[-24:-8] not in redactor.redact(header)


def everything_in(*folders):
    found = b""
    for path in (path for folder in folders for path in folder.rglob("*") if path.is_file()):
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as file:
                found += b"".join(map(file.read, file.namelist()))
        else:
            data = path.read_bytes()
            found += gzip.decompress(data) if path.suffix == ".tgz" else data
    return found.decode(errors="replace")


def test_a_passed_key_reaches_no_file_of_a_run(sandbox, tmp_path, trial_cache, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", KEY)
    task(tmp_path, {"exists": "never.txt"})
    write(tmp_path, {".bench/config.toml": "[agent]\npass_env = ['MY_API_KEY']"})
    command = 'env > done.txt; touch "$MY_API_KEY"; echo "$MY_API_KEY"; echo "no $MY_API_KEY" >&2'
    run = skillbench.score(root=tmp_path, agent_cmd=f"{command}; exit 1")
    skillbench.report([run], out=tmp_path / "results/report.html")
    written = everything_in(tmp_path / "results", trial_cache)
    assert "MY_API_KEY=$MY_API_KEY" in written
    assert KEY[-12:] not in written
    assert traces(run)[0]["reply"].strip() == "$MY_API_KEY"


def test_an_edit_that_repeats_the_tasks_own_text_is_saved_whole(sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP", "corner-shop-1")
    oracle = {"type": "script", "run": "cmp name.txt copy.txt"}
    task(tmp_path, oracle, files={"workspace/name.txt": "corner-shop-1"})
    write(tmp_path, {".bench/config.toml": "[agent]\npass_env = ['SHOP']"})
    run = skillbench.score(root=tmp_path, agent_cmd="cp name.txt copy.txt")
    again = skillbench.regrade(run, root=tmp_path)
    assert column([*rows(run), *rows(again)], "outcome") == [("passed",)] * 2


@pytest.mark.quick
def test_prompts_that_share_a_start_still_fit_together(redactor):
    prompts = [f"one {KEY}", f"one {KEY} two", f"one {KEY} two {KEY}"]
    turns = without_repetition([Turn(prompt=prompt, reply="") for prompt in prompts])
    texts = ("task_id", "arm", "agent", "started_at", "trial_id", "given_sha256", "failure_mode")
    empty = dict.fromkeys([*texts, "detail", "regression_scope", "test_output"], "")
    others = {"repeat": 1, "cached": False, "score": 0, "targets_passed": 0, "outcome": "failed"}
    trace = Trace(turns=turns, checks=[], ignored=[], **empty, **others)
    clean = _with_repetition(_trace(trace, redactor.redact).turns)
    assert [turn.prompt for turn in clean] == [p.replace(KEY, "$STRIPE") for p in prompts]


def test_a_command_that_holds_a_key_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", KEY)
    task(tmp_path)
    with pytest.raises(skillbench.SkillbenchError, match=r"agent\.pass_env"):
        skillbench.score(root=tmp_path, agent_cmd=f"agent --key {KEY}")
