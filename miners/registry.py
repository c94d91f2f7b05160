"""The miners, by the names that `mine --miner` takes.

A miner proposes a task for a commit, without running any test. To add one, write a module beside
`revert.py` with a function `find(history, commit)`, and give it a line in `MINERS`.
"""

from collections.abc import Callable
from dataclasses import dataclass

from miners import candidates, revert
from miners.candidates import Candidate, Skipped
from miners.history import Commit, History


@dataclass(frozen=True)
class Miner:
    find: Callable[[History, Commit], Candidate | Skipped]
    needs_test_change: bool  # whether only the tests that the commit changed can catch its undoing


MINERS: dict[str, Miner] = {
    "replay": Miner(candidates.examine, needs_test_change=True),
    "revert": Miner(revert.find, needs_test_change=False),
}
