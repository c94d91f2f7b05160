"""The miners, by the names that `mine --miner` takes.

A miner proposes a task for a commit, without running any test. To add one, write a module beside
`revert.py` with a function `find(history, commit)`, and give it a line in `MINERS`. Then describe
it in the help for `--miner`, in `skillbench/cli/tasks.py`.

`mutate` is not among them, since it starts from a function and not from a commit. See `mutate/`.
"""

from collections.abc import Callable
from dataclasses import dataclass

from miners import candidates, revert
from miners.candidates import Candidate, Skipped
from miners.history import Commit, History


@dataclass(frozen=True)
class Miner:
    find: Callable[[History, Commit], Candidate | Skipped]
    starts_from_head: bool  # whether its tasks start from today's code, or from the commit's


MUTATE = "mutate"
MINERS: dict[str, Miner] = {
    "replay": Miner(candidates.examine, starts_from_head=False),
    "revert": Miner(revert.find, starts_from_head=True),
}
