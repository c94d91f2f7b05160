"""Measure local models and Agent Skills on your own repository's history and tests."""

from importlib import import_module
from typing import TYPE_CHECKING

from skillbench.errors import SkillbenchError

if TYPE_CHECKING:
    from skillbench.analysis.comparison import compare
    from skillbench.analysis.gating.baseline import baseline
    from skillbench.analysis.loading import load
    from skillbench.analysis.plots import plot
    from skillbench.analysis.reporting import report
    from skillbench.models.pinning import pin
    from skillbench.runs.cache import cache
    from skillbench.runs.regrading import regrade
    from skillbench.runs.run import score
    from skillbench.workflows.checking import check
    from skillbench.workflows.demo import demo
    from skillbench.workflows.doctoring import doctor
    from skillbench.workflows.exchange.atif import export_atif
    from skillbench.workflows.exchange.harbor import export_harbor
    from skillbench.workflows.exchange.instances import import_instances
    from skillbench.workflows.exchange.otel.importing import import_trace
    from skillbench.workflows.exchange.predictions import export_predictions, import_predictions
    from skillbench.workflows.exchange.swebench import export_swebench
    from skillbench.workflows.gating import gate
    from skillbench.workflows.judging import check_judge
    from skillbench.workflows.measuring import noise
    from skillbench.workflows.mining import mine
    from skillbench.workflows.scaffolding import example, new, notebooks
    from skillbench.workflows.serving import serve
    from skillbench.workflows.showing import show
    from skillbench.workflows.smoking import smoke
    from skillbench.workflows.triggering import triggers
    from skillbench.workflows.vscode.setup import vscode

__all__ = [
    "SkillbenchError",
    "baseline",
    "cache",
    "check",
    "check_judge",
    "compare",
    "demo",
    "doctor",
    "example",
    "export_atif",
    "export_harbor",
    "export_predictions",
    "export_swebench",
    "gate",
    "import_instances",
    "import_predictions",
    "import_trace",
    "load",
    "mine",
    "new",
    "noise",
    "notebooks",
    "pin",
    "plot",
    "regrade",
    "report",
    "score",
    "serve",
    "show",
    "smoke",
    "triggers",
    "vscode",
]

# Imported on first use, so that `--help` is quick and `mine` works without a model engine.
_MODULES = {
    "baseline": "analysis.gating.baseline",
    "cache": "runs.cache",
    "check": "workflows.checking",
    "check_judge": "workflows.judging",
    "compare": "analysis.comparison",
    "demo": "workflows.demo",
    "doctor": "workflows.doctoring",
    "example": "workflows.scaffolding",
    "export_atif": "workflows.exchange.atif",
    "export_harbor": "workflows.exchange.harbor",
    "export_predictions": "workflows.exchange.predictions",
    "export_swebench": "workflows.exchange.swebench",
    "gate": "workflows.gating",
    "import_instances": "workflows.exchange.instances",
    "import_predictions": "workflows.exchange.predictions",
    "import_trace": "workflows.exchange.otel.importing",
    "load": "analysis.loading",
    "mine": "workflows.mining",
    "new": "workflows.scaffolding",
    "noise": "workflows.measuring",
    "notebooks": "workflows.scaffolding",
    "pin": "models.pinning",
    "plot": "analysis.plots",
    "regrade": "runs.regrading",
    "report": "analysis.reporting",
    "score": "runs.run",
    "serve": "workflows.serving",
    "show": "workflows.showing",
    "smoke": "workflows.smoking",
    "triggers": "workflows.triggering",
    "vscode": "workflows.vscode.setup",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'skillbench' has no attribute {name!r}")
        return getattr(import_module(f"skillbench.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
