"""Each language's test environment."""

import re
from collections.abc import Callable
from contextlib import suppress

from miners.languages import Language
from miners.tree import Tree, subtree
from skillbench.workspace.environments.base import Environment
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.environments.go import GoEnvironment
from skillbench.workspace.environments.gradle import GradleEnvironment
from skillbench.workspace.environments.java import JavaEnvironment
from skillbench.workspace.environments.javascript import JavaScriptEnvironment
from skillbench.workspace.environments.maven import MavenEnvironment
from skillbench.workspace.environments.ruby import RubyEnvironment
from skillbench.workspace.environments.rust import RustEnvironment
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.host import Host
from skillbench.workspace.python.environment import PythonEnvironment
from skillbench.workspace.runners import java


def _java(spec: EnvironmentSpec, tree: Tree, host: Host) -> Environment:
    """The build tool's environment. A script of the user's may need no more than the JDK."""
    command = spec.test_cmd or ""
    tools = {"maven": (java.MAVEN, MavenEnvironment), "gradle": (java.GRADLE, GradleEnvironment)}
    own = java.build_tool(subtree(tree, spec.folder))
    for name, (pattern, make) in tools.items():
        if name == spec.runner or (own and re.search(pattern, command)):
            return make(spec, tree, host)
    if own:
        with suppress(SetupError):
            return tools[own][1](spec, tree, host)
    return JavaEnvironment(spec, tree, host)


ENVIRONMENTS: dict[Language, Callable[[EnvironmentSpec, Tree, Host], Environment]] = {
    "python": PythonEnvironment,
    "javascript": JavaScriptEnvironment,
    "go": GoEnvironment,
    "rust": RustEnvironment,
    "ruby": RubyEnvironment,
    "java": _java,
}


def environment_for(spec: EnvironmentSpec, tree: Tree, host: Host) -> Environment:
    """Any other language gets the system's own programs."""
    make = ENVIRONMENTS.get(spec.language)
    return make(spec, tree, host) if make else Environment()
