"""Learn from package.json how a JavaScript project starts its runner."""

import re

from miners.manifests import json_at
from miners.tree import Tree

_NAMES = re.compile(r"(tests?|unit|jest|vitest|mocha)([:_-](unit|node|js|run|only|cov\w*|ci))?")
# Coverage, watching and other reporters would slow a run, never end it, or replace our report.
_UNWANTED = re.compile(
    r"\s(--(experimental-test-)?coverage\S*|--watch\w*|--ui|--bail(=\S+)?"
    r"|(-R|--(test-)?reporters?(-destination)?)[= ]\S+)(?!\S)"
)
_ANOTHER_JOB = re.compile(r"^\s*(npm|pnpm|yarn) run\b|vitest (\S+ )?(typecheck|bench)\b")


def command_for(tree: Tree, pattern: str) -> str | None:
    """The step of a test script that matches `pattern`, with its variables and options."""
    scripts = json_at(tree, "package.json", "scripts")
    for name in sorted(filter(_NAMES.fullmatch, scripts), key=lambda name: (name != "test", name)):
        for step in re.split(r"&&|\|\||;", str(scripts[name])):
            if re.search(pattern, step) and not _ANOTHER_JOB.search(step):
                return _UNWANTED.sub("", re.sub(r"\b(c8|nyc) (?!-)", "", step)).strip()
    return None
