"""Several machines, through a Dask scheduler. Only `client` and `site` import Dask."""

from importlib.util import find_spec

from skillbench.errors import SkillbenchError


def require_dask() -> None:
    if find_spec("distributed") is None:
        raise SkillbenchError(
            "--scheduler needs Dask. In skillbench's folder, run: pip install '.[cluster]'"
        )
