"""The models of one run: its workers and its judge."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from skillbench.models.pinning import Model, checked_models
from skillbench.oracles.written.judge import SETTINGS, Judge
from skillbench.runs.stage import Stagehand

if TYPE_CHECKING:
    from skillbench.models.engine import Engine


class Engines(ExitStack):
    """Each loads its weights when it is first called, and all are closed when the block ends."""

    def __init__(self, root: Path) -> None:
        super().__init__()
        self._root = root
        self._peers: list[Engine] = []

    def load(self, names: Sequence[str], settings: Mapping[str, object]) -> list["Engine"]:
        models = checked_models(names, settings, self._root)
        from skillbench.models.engine import Engine  # only now is it known to import safely

        engines = []
        for model in models:
            engines.append(engine := Engine(model, self._peers))
            self.callback(engine.close)
        return engines

    def judge(self, name: str | None) -> Judge:
        """By default it is the lock's model, so that every arm has the same."""
        (engine,) = self.load([name] if name else [], SETTINGS)
        return Judge(engine.model, engine)

    def seat_judge(self, stagehand: Stagehand, name: str | None) -> None:
        stagehand.judge = self.judge(name)
        stagehand.judge_build = self.models[-1].build

    @property
    def models(self) -> list[Model]:
        return [engine.model for engine in self._peers]
