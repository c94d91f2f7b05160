"""Several machines, through a Dask scheduler.

`commands` says what `mine` and `score` send to the workers, `executor` sends it, and `worker` runs
there. They import Dask, which is optional, so import them only after `require_dask`.
"""

from importlib.util import find_spec

from skillbench.errors import SkillbenchError


def require_dask() -> None:
    if find_spec("distributed") is None:
        raise SkillbenchError(
            "--scheduler needs Dask. In skillbench's folder, run: pip install '.[cluster]'"
        )
