"""Grade one trial while the model works on the next, where that is a gain."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from skillbench.cpus import model_threads, usable_cpus
from skillbench.runs.arms import Arm
from skillbench.runs.options import Options
from skillbench.runs.prepare import Stagehand
from skillbench.workspace.host import workers

MAX_WAITING = 2  # more would only add to what an interruption loses


class Lane:
    """Does what it is given in order: at once, or in `pool`'s one thread."""

    def __init__(self, pool: ThreadPoolExecutor | None = None) -> None:
        self._pool, self._waiting = pool, deque[Future[None]]()

    def put(self, step: Callable[[], None]) -> None:
        if self._pool is None:
            return step()
        self.wait(MAX_WAITING - 1)
        return self._waiting.append(self._pool.submit(step))

    def wait(self, most: int = 0) -> None:
        """Until at most that many are left. Raises what any of the others raised."""
        while self._waiting and (len(self._waiting) > most or self._waiting[0].done()):
            self._waiting.popleft().result()


@contextmanager
def lane_for(arms: Sequence[Arm], stagehand: Stagehand, options: Options) -> Iterator[Lane]:
    if options.repair or not _overlap_pays(arms, stagehand):  # a repair asks the grader too
        yield Lane()
        return
    with workers(stagehand.settings.model_copy(update={"jobs": 1}), stagehand.sandbox) as pool:
        yield Lane(pool)


def _overlap_pays(arms: Sequence[Arm], stagehand: Stagehand) -> bool:
    """A model's threads wait on each other, so tests get only a core that the model leaves free."""
    backends = {arm.solver.model.backend for arm in arms if arm.solver.model}
    is_on_cpu = any(backend.startswith("cpu-") for backend in backends)
    has_room = usable_cpus() > (model_threads() if is_on_cpu else 1)
    # Runs that aren't sealed off could disturb each other, and a judge needs an engine itself.
    is_safe = stagehand.sandbox.name != "none" and not (
        stagehand.settings.reaches_out or stagehand.judge or stagehand.settings.jobs == 1
    )
    return bool(backends) and has_room and is_safe
