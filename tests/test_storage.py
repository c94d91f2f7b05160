import os
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

import skillbench
from miners.manifests import parse_toml
from skillbench.models.lock import LOCK, Lock
from skillbench.storage import write_bytes

from helpers import cli, run, write

pytestmark = pytest.mark.quick


def test_a_link_is_written_through_and_the_file_keeps_its_mode(tmp_path):
    file, link = tmp_path / "file", tmp_path / "link"
    file.touch(0o600)
    link.symlink_to("file")
    write_bytes(link, b"new")
    assert link.is_symlink()
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"new", 0o600)


def test_a_dead_link_in_place_of_one_of_our_files_is_not_followed(tmp_path):
    (tmp_path / ".bench").mkdir()
    for name in ("lock.toml", "baseline.json"):
        (tmp_path / ".bench" / name).symlink_to(tmp_path / "elsewhere")
    with pytest.raises(skillbench.SkillbenchError, match="link to nothing"):
        Lock().write(tmp_path / LOCK)
    with pytest.raises(skillbench.SkillbenchError, match="link to nothing"):
        skillbench.baseline(run(tmp_path / "a.csv", {"none": [100]}), root=tmp_path)
    assert not (tmp_path / "elsewhere").exists()


def test_a_pipe_is_written_through(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(pipe.read_bytes)
        write_bytes(pipe, b"new")
    assert received.result() == b"new"
    assert pipe.is_fifo()


@pytest.mark.parametrize("line", ["{} = 1", "[{}]", "x = {{ {} = 1 }}"])
@pytest.mark.parametrize("part", ["a", " 'a' ", '"#"'])
def test_a_key_of_very_many_parts_is_refused(line, part):
    with pytest.raises(ValueError, match="more than 32 dotted parts"):
        parse_toml('y = """\'"""\n' + line.format(".".join([part] * 30_000)))


def test_a_config_with_such_a_key_is_bad_input(tmp_path):
    write(tmp_path, {".bench/config.toml": "a." * 30_000 + "a = 1"})
    assert "more than 32 dotted parts" in cli(tmp_path, "mine", code=2).stderr


texts = st.lists(st.sampled_from(["a." * 40, '"', '"""', "'", "'''", "\\", "#", "\n"])).map("".join)


@given(st.dictionaries(texts, texts | st.just([1.5] * 40)), st.booleans())
def test_dots_in_strings_and_comments_are_not_a_key(data, multiline):
    text = f"# {'a.' * 40}\nraw = '''{'a.' * 40}'''\n" + tomli_w.dumps(
        data, multiline_strings=multiline
    )
    assert parse_toml(text) == tomllib.loads(text)
