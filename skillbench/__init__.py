"""Measure local models and Agent Skills on your own repository's history and tests."""

from importlib import import_module
from typing import TYPE_CHECKING

from skillbench.errors import SkillbenchError

if TYPE_CHECKING:
    from skillbench.analysis.comparison import compare
    from skillbench.models.pinning import pin
    from skillbench.runs.run import score
    from skillbench.workflows.checking import check
    from skillbench.workflows.demo import demo
    from skillbench.workflows.doctoring import doctor
    from skillbench.workflows.mining import mine
    from skillbench.workflows.showing import show

__all__ = ["SkillbenchError", "check", "compare", "demo", "doctor", "mine", "pin", "score", "show"]

# Imported on first use, so that `--help` is quick and `mine` works without a model engine.
_MODULES = {
    "check": "workflows.checking",
    "doctor": "workflows.doctoring",
    "compare": "analysis.comparison",
    "demo": "workflows.demo",
    "mine": "workflows.mining",
    "pin": "models.pinning",
    "score": "runs.run",
    "show": "workflows.showing",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'skillbench' has no attribute {name!r}")
        return getattr(import_module(f"skillbench.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
