"""Remember the commits that gave no task, so that a second `mine` needn't run their tests."""

import json
from contextlib import suppress
from pathlib import Path

import miners
from miners.candidates import Candidate, Skipped
from skillbench.config import TestSettings
from skillbench.storage import cache_dir, digest, file_sha256, write_bytes

_CODE = [Path(miners.__file__).parent, Path(__file__).parents[1]]


class Skips:
    """Other settings, or another version of skillbench, start with nothing remembered."""

    def __init__(self, suite: Path, settings: TestSettings, *options: str) -> None:
        code = [file_sha256(path) for folder in _CODE for path in sorted(folder.rglob("*.py"))]
        key = digest(str(suite), settings.model_dump(exclude={"jobs"}), options, code)
        self._folder = cache_dir() / "skipped" / key[:20]
        outside = [settings.python, settings.read, settings.files, settings.pass_env]
        self._is_sealed = not (settings.reaches_out or any(outside))

    def recall(self, candidate: Candidate, kind: str) -> Skipped | None:
        with suppress(OSError, ValueError, TypeError):
            return Skipped(**json.loads(self._path(candidate, kind).read_bytes()))
        return None

    def remember(self, candidate: Candidate, skipped: Skipped) -> None:
        # The user can mend what lies outside the repository without changing any setting.
        if self._is_sealed or not skipped.remedy:
            write_bytes(self._path(candidate, skipped.kind), json.dumps(vars(skipped)).encode())

    def _path(self, candidate: Candidate, kind: str) -> Path:
        return self._folder / f"{kind}-{candidate.commit.id}-{candidate.base.id}.json"
