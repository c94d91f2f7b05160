import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillbench import SkillbenchError
from skillbench.config import Config, parse_duration

from helpers import write

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tests]\ntimout = 3", r"unknown key `tests.timout` \(did you mean `timeout`\?\)"),
        ("[colour]", "unknown key `colour`"),
        ("[tests]\ntimeout = 'soon'", "`tests.timeout`: 'soon' is not a duration"),
        ("[agent]\nread = 'a'", "`agent.read`: Input should be a valid list"),
        ("tests = 3", "`tests` must be a table of keys"),
        ("\n# café".encode("cp1252"), "line 2: not UTF-8"),
        ("[tests]".encode("utf-16-le"), "is not a text file"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "is not a text file"),
        ("#" * 2000 + "\0", "is not a text file"),
        ("[tests", "can't be parsed"),
        ("version = 2", "format version 2"),
        ("a = " + "[" * 5000, "nested too deeply|can't be parsed"),
    ],
    ids=range(12),
)
def test_bad_config_names_the_file_and_the_key(tmp_path, text, message):
    write(tmp_path, {".bench/config.toml": text})
    with pytest.raises(SkillbenchError, match=rf"config\.toml.*({message})"):
        Config.load(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_config_saved_on_windows(tmp_path, encoding):
    write(tmp_path, {".bench/config.toml": "[tests]\r\ntimeout = '2m'\r\n".encode(encoding)})
    assert Config.load(tmp_path).tests.timeout == 120


@given(st.integers(0, 99), st.integers(0, 99), st.integers(1, 99))
def test_durations(hours, minutes, seconds):
    assert parse_duration(f"{hours}h{minutes}m{seconds}s") == hours * 3600 + minutes * 60 + seconds


@pytest.mark.parametrize("text", ["", "0", "-5m", "5ms", "nan", "m"])
def test_non_durations(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)
