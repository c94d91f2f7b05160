"""Care for the user's files, where a report, a baseline or a gate's summary is to be written."""

import os
import re
from pathlib import Path

from miners.git import Git, HistoryError
from skillbench.errors import SkillbenchError
from skillbench.storage import is_stream

HEAD_BYTES = 4096  # in which a file of ours shows what it is


def require_ours(path: Path, mark: re.Pattern[str], what: str) -> bool:
    """Refuse to replace a file whose start lacks `mark`. Says whether there is one that has it."""
    if path.is_dir():
        raise SkillbenchError(f"{path} is a folder. Name a file for {what}.")
    if is_stream(path) or not path.exists():
        return False
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES).decode(errors="replace")
    if head and not mark.search(head):
        raise SkillbenchError(
            f"{path} is not {what} that skillbench wrote. Move it, or name another file."
        )
    return bool(head)


def keep_out_of_git(path: Path) -> None:
    """Have the repository around `path`, if any, ignore it, with no change to the user's files."""
    path = path.resolve()
    if path.exists() and not path.is_file():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    git = Git(path.parent)
    try:
        prefix = git.line("rev-parse", "--show-prefix")
    except HistoryError:
        return
    if git.line("--literal-pathspecs", "ls-files", "--", path.name):
        raise SkillbenchError(
            f"Git tracks {path}, and traces quote your code. Add --no-traces, name another file, "
            "or untrack it with `git rm --cached`."
        )
    exclude = path.parent / git.line("rev-parse", "--git-path", "info/exclude")
    line = os.fsencode(
        "/" + re.sub(r"[][\\*? ]", r"\\\g<0>", prefix + path.name).replace("\n", "?")
    )
    exclude.parent.mkdir(exist_ok=True)
    with exclude.open("ab+") as file:
        file.seek(0)
        if line not in file.read().splitlines():
            file.write(b"\n# A skillbench report, which quotes code.\n" + line + b"\n")
