"""Write an export whole or not at all, and never over a file that is there."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from skillbench.errors import SkillbenchError
from skillbench.storage import write_bytes


def require_free(path: Path) -> None:
    if os.path.lexists(path):
        raise SkillbenchError(f"{path} exists. Delete it, or write somewhere else.")


def records_file(out: Path) -> Path:
    """SWE-bench tells a file from the name of a published data set by its suffix."""
    if out.suffix not in (".json", ".jsonl"):
        raise SkillbenchError(f"SWE-bench can't read {out}. End its name in .jsonl or .json.")
    require_free(out)
    return out


def write_records(out: Path, records: Sequence[Mapping[str, str]]) -> None:
    # All in ASCII, since SWE-bench would end a line at any of Unicode's separators.
    lines = [json.dumps(records, indent=1)] if out.suffix == ".json" else map(json.dumps, records)
    write_bytes(out, "".join(f"{line}\n" for line in lines).encode())


@contextmanager
def adding(out: Path, names: Iterable[str]) -> Iterator[Path]:
    """Yield a draft folder, whose entries `names` move into `out` if the block finishes."""
    for name in names:
        require_free(out / name)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=out) as draft:
        yield Path(draft)
        for entry in list(Path(draft).iterdir()):
            entry.rename(out / entry.name)
