"""`smoke`: repeat one tiny task, and see whether the set-up behaves as it used to."""

import re
from pathlib import Path

from skillbench.analysis.smoke import Smoke, review_smoke
from skillbench.commands.score import score
from skillbench.config import RESULTS, SUITE
from skillbench.errors import SkillbenchError, explained
from skillbench.storage import DATA
from skillbench.tasks.suite import Suite
from skillbench.text import StrPath

BUILT_IN_TASK = DATA / "smoke"
LABEL = "smoke"


@explained()
def smoke(
    *,
    model: StrPath | None = None,
    repeats: int = 5,
    task: StrPath | None = None,
    agent: StrPath | None = None,
    agent_cmd: str | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    out: StrPath | None = None,
    require_sandbox: bool = False,
    unsandboxed_shell: bool = False,
    root: StrPath = ".",
    **settings: float | bool | None,
) -> Smoke:
    """`task` is a task's folder, or an id in the suite. Earlier runs are looked for in `out`."""
    if agent and agent_cmd:
        raise SkillbenchError("A smoke test has one agent. Give --agent or --agent-cmd.")
    suite = Path(task or BUILT_IN_TASK)
    if suite.exists():
        found = Suite(suite).load()
    else:
        suite = Path(root) / SUITE
        found = Suite(suite).load([str(task)])
    if len(found) > 1:
        raise SkillbenchError(f"{task} holds several tasks. Give --task just one.")
    folder = Path(out or Path(root) / RESULTS)
    earlier = sorted(folder.glob(f"*-{LABEL}*.csv"), key=_start_order)
    csv = score(
        suite,
        tasks=[found[0].id],
        models=[model] if model else [],
        agents=[] if agent_cmd else [agent or "tools"],
        agent_cmd=agent_cmd,
        repeats=repeats,
        seed=seed,
        jobs=jobs,
        no_cache=True,
        budget=None,
        out=folder,
        label=LABEL,
        require_sandbox=require_sandbox,
        unsandboxed_shell=unsandboxed_shell,
        root=root,
        **settings,  # type: ignore[arg-type]
    )
    return review_smoke(csv, earlier)


def _start_order(path: Path) -> tuple[str, int]:
    """A run's name starts with its time, and ends in a number if another had the same time."""
    number = re.search(r"-(\d+)$", path.stem)
    return path.stem.partition("-")[0], int(number[1]) if number else 1
