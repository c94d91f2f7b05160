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

TINY = DATA / "smoke"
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
    out: StrPath | None = None,
    require_sandbox: bool = False,
    unsandboxed_shell: bool = False,
    root: StrPath = ".",
    **settings: float | bool | None,
) -> Smoke:
    """`task` is a task's folder, or an id in the suite. Earlier runs are looked for in `out`."""
    if agent and agent_cmd:
        raise SkillbenchError("A smoke test has one agent. Give --agent or --agent-cmd.")
    place, names = Path(task or TINY), list[str]()
    if not place.exists():
        place, names = Path(root) / SUITE, [str(task)]
    found, *more = Suite(place).load(names)
    if more:
        raise SkillbenchError(f"{task} holds several tasks. Give --task just one.")
    folder = Path(out or Path(root) / RESULTS)
    earlier = sorted(folder.glob(f"*-{LABEL}*.csv"), key=_age)
    csv = score(
        place,
        tasks=[found.id],
        models=[model] if model else [],
        agents=[] if agent_cmd else [agent or "tools"],
        agent_cmd=agent_cmd,
        repeats=repeats,
        seed=seed,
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


def _age(path: Path) -> tuple[str, int]:
    """Runs that start in the same second are numbered."""
    number = re.search(r"-(\d+)$", path.stem)
    return path.stem.partition("-")[0], int(number[1]) if number else 1
