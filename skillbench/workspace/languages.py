"""Each language's test environment."""

from collections.abc import Callable

from miners.languages import Language
from miners.tree import Tree
from skillbench.workspace.environments.base import Environment
from skillbench.workspace.environments.go import GoEnvironment
from skillbench.workspace.environments.javascript import JavaScriptEnvironment
from skillbench.workspace.environments.rust import RustEnvironment
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.host import Host
from skillbench.workspace.python.environment import PythonEnvironment

ENVIRONMENTS: dict[Language, Callable[[EnvironmentSpec, Tree, Host], Environment]] = {
    "python": PythonEnvironment,
    "javascript": JavaScriptEnvironment,
    "go": GoEnvironment,
    "rust": RustEnvironment,
}


def environment_for(spec: EnvironmentSpec, tree: Tree, host: Host) -> Environment:
    """Any other language gets the system's own programs."""
    make = ENVIRONMENTS.get(spec.language)
    return make(spec, tree, host) if make else Environment()
