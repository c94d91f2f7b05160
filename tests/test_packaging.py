import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import skillbench

from helpers import Repo

ROOT = Path(__file__).parent.parent
CHECK = """
import sys; sys.path.insert(0, sys.argv[1])
import miners, skillbench
from pathlib import Path
from skillbench.commands.demo import build_sample
assert skillbench.__file__.startswith(sys.argv[1]) and miners.__file__.startswith(sys.argv[1])
build_sample(Path("sample"))
assert len(list(skillbench.notebooks().iterdir())) == 3
assert skillbench.show("plan-only", suite=skillbench.example() / ".bench/tasks")
print(len(skillbench.mine("sample", commits=["HEAD~1"]).tasks))
"""


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_install_works_outside_the_checkout(tmp_path, way):
    copy = Repo(tmp_path / "copy")
    for name in ("skillbench", "miners", "notebooks"):
        shutil.copytree(ROOT / name, copy.path / name)
    copy.commit(
        "Copy", {n: (ROOT / n).read_bytes() for n in ("pyproject.toml", "README.md", ".gitignore")}
    )
    copy.git("add", ".")
    copy.git("commit", "-m", "Code")
    uv, source = [sys.executable, "-m", "uv", "-q"], f"git+{copy.path.as_uri()}"
    if way == "wheel":
        subprocess.run([*uv, "build", "--wheel", copy.path], check=True)
        (source,) = copy.path.glob("dist/*.whl")
    site = tmp_path / "site"
    install = ["pip", "install", "-p", sys.executable, "--no-deps", "--target", site, source]
    subprocess.run([*uv, *install], check=True)
    assert subprocess.check_output([sys.executable, "-c", CHECK, site], cwd=tmp_path) == b"1\n"
    assert (site / "bin/skillbench").exists()


@pytest.mark.quick
def test_help_imports_nothing_heavy():
    code = "import sys, skillbench.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"pandas", "pydantic", "pygit2", "llama_cpp", "rich"}.isdisjoint(loaded)


@pytest.mark.quick
def test_the_public_api():
    names = """
        SkillbenchError baseline cache check check_judge compare demo doctor draft example
        export_atif export_harbor export_predictions export_swebench gate import_instances
        import_predictions import_trace load mine new noise notebooks pin plot regrade report score
        serve show smoke triggers trust vscode
    """
    assert [getattr(skillbench, name).__name__ for name in skillbench.__all__] == names.split()
