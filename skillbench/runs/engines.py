"""The models of one run: its workers and its judge."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from skillbench.models.pinning import checked_models
from skillbench.oracles.written.judge import SETTINGS, Judge

if TYPE_CHECKING:
    from skillbench.models.engine import Engine


class Engines(ExitStack):
    """Closes them all when its block ends."""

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
            engine.load()
        return engines

    def judge(self, name: str | None) -> Judge:
        """By default it is the lock's model, so that every arm has the same."""
        (engine,) = self.load([name] if name else [], SETTINGS)
        return Judge(engine.model, engine)
