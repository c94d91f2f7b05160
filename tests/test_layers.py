"""Imports point down the layers, and never in a circle."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

pytestmark = pytest.mark.quick

ROOT = Path(__file__).parent.parent
# Each may import only those after it.
LAYERS = [
    *("__main__", "cli", "__init__", "commands", "integrations", "analysis", "mining", "runs"),
    *("oracles", "agents", "skills", "models", "project", "tasks", "workspace"),
    *("executor", "identity", "outline", "diffs", "stopwatch", "cpus", "config", "storage", "lazy"),
    *("locks", "activity", "text", "errors"),
    "miners",
]


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(parts[:-1] if parts[-1] == "__init__" else parts)


SOURCES = [
    path
    for package in ("skillbench", "miners")
    for path in sorted((ROOT / package).rglob("*.py*"))
    if path.suffix in (".py", ".pyi") and not path.is_relative_to(ROOT / "skillbench/data")
]
MODULES = set(map(module_name, SOURCES))


def imports_in(source, package):
    """Our modules that `source` imports in any way, even inside a function or only for types."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            children = (f"{parent}.{alias.name}" for alias in node.names)
            names |= {child if child in MODULES else parent for child in children}
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(
            ("import_module", "__import__")
        ):
            assert isinstance(node.args[0], ast.Constant), "Name the module, so it can be checked."
            names.add(resolve_name(node.args[0].value, package))
    return names & MODULES


@pytest.fixture(scope="module")
def imports():
    found = {name: set() for name in MODULES}
    for path in SOURCES:
        package = ".".join(path.parent.relative_to(ROOT).parts)
        found[module_name(path)] |= imports_in(path.read_text(), package)
    return found


def layer_of(module):
    top, layer, *_ = [*module.split("."), "__init__"]
    return LAYERS.index("miners" if top == "miners" else layer)


def test_imports_point_down(imports):
    upward = [
        f"{module} imports {other}"
        for module, others in imports.items()
        for other in others
        if layer_of(other) < layer_of(module)
    ]
    assert upward == []


def test_no_import_goes_in_a_circle(imports):
    try:
        order = list(TopologicalSorter(imports).static_order())
    except CycleError as error:
        pytest.fail(" <- ".join(error.args[1]))
    assert order.index("skillbench.runs.trial") < order.index("skillbench.commands.score")


@pytest.mark.parametrize(
    "source",
    [
        "import skillbench.cli",
        "import skillbench.cli as other",
        "from skillbench.cli import main",
        "from skillbench import cli",
        "from .. import cli",
        "from ..cli import main",
        "def later():\n    if TYPE_CHECKING:\n        from skillbench import cli",
        "importlib.import_module('skillbench.cli')",
        "__import__('skillbench.cli')",
    ],
)
def test_every_form_of_import_is_seen(source):
    assert imports_in(source, "skillbench.runs") == {"skillbench.cli"}
