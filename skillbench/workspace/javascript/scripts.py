"""What the scripts in a package.json run, with the calls from one to another followed."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any

from miners.manifests import table

MAX_STEPS = 100

_QUOTED = r""""(?:\\.|[^"\\])*"|'[^']*'|\\."""
_STEP = re.compile(rf"(?:{_QUOTED}|\([^()]*\)|(?!&&)[^;\n])+|&&")
_COMMAND = re.compile(rf"(?:{_QUOTED}|(?!\s\d?>)[^|&])+")  # up to a pipe or a redirection
_CALL = re.compile(
    r"(?P<wrapper>(?:.*?\s)??)(?:(?:npm|pnpm|yarn)(?: -s| --silent)?(?: run| run-script)?"
    r"|bun run|node --run|run)(?: -s| --silent)? (?P<name>[\w:.-]+)(?: -s| --silent)?"
    r"(?: --)?(?P<arguments>(?: .*)?)"
)
_SEVERAL = re.compile(r"(?:npm-run-all2?|run-[sp]) (.*)")
_SETS_THE_SCENE = re.compile(r"(export|cd|unset|set|\.) ")


@dataclass(frozen=True)
class Step:
    script: str  # the name of the one that holds it
    text: str  # shell code
    scene: tuple[str, ...] = ()  # earlier steps that last, such as `cd` and `export`

    @property
    def command(self) -> str:
        """Shell code that runs it by itself."""
        return " && ".join([*self.scene, self.text])


def steps_of(manifest: dict[str, Any], name: str) -> list[Step]:
    """The commands that `npm run` would run, in order."""
    scripts = {n: text for n, text in table(manifest, "scripts").items() if isinstance(text, str)}
    return list(islice(_expand(scripts, name, "", ()), MAX_STEPS)) if name in scripts else []


def _expand(
    scripts: dict[str, str], name: str, arguments: str, callers: tuple[str, ...]
) -> Iterator[Step]:
    callers = (*callers, name)
    for script in (f"pre{name}", name, f"post{name}"):
        scene: tuple[str, ...] = ()
        code = scripts.get(script, "") + (arguments if script == name else "")
        for text in (
            part.strip() for part in _STEP.findall(code) if part.strip() not in ("", "&&")
        ):
            if _SETS_THE_SCENE.match(text):
                scene = (*scene, text)
                continue
            is_elsewhere = any(step.startswith("cd ") for step in scene)  # with other scripts
            wrapper, names, passed = _calls(text, scripts)
            if is_elsewhere or not names or not set(names).isdisjoint(callers):
                yield Step(script, text, scene)
                continue
            for step in (s for called in names for s in _expand(scripts, called, passed, callers)):
                needs_env = wrapper and re.match(r"\w+=", step.text)
                wrapped = wrapper + ("env " if needs_env else "") + step.text
                yield Step(step.script, wrapped, (*scene, *step.scene))


def _calls(text: str, scripts: dict[str, str]) -> tuple[str, list[str], str]:
    """What comes before a call of other scripts, their names, and the arguments they get."""
    if several := _SEVERAL.fullmatch(text):
        globs = [word.strip("\"'") for word in several[1].split()]
        return "", [name for glob in globs for name in scripts if fnmatchcase(name, glob)], ""
    call = _CALL.fullmatch(text)
    if (
        not call
        or call["name"] not in scripts
        or re.search(r"(npm|yarn|vitest)\b", call["wrapper"])
    ):
        return "", [], ""
    if re.search(r"(^| )(-ws?|--workspaces?|-r|--filter)\b", call["arguments"]):
        return "", [], ""  # it is another package's script
    if call["wrapper"] and text.removeprefix(call["wrapper"]).startswith("run "):
        return "", [], ""  # as in `turbo run test`
    return call["wrapper"], [call["name"]], call["arguments"]


def first_command(text: str) -> str:
    """A step, without what its output is sent to."""
    found = _COMMAND.match(text)
    return found[0].strip() if found else text


def exports(manifest: dict[str, Any], script: str) -> str:
    """Shell code that sets the variables which managers give to a script."""
    fields: dict[str, Any] = {key: manifest.get(key) for key in ("name", "version")}
    fields |= {f"config_{key}": value for key, value in table(manifest, "config").items()}
    given = [
        f"npm_package_{key}={value}"
        for key, value in fields.items()
        if re.fullmatch(r"(?a)\w+", key) and isinstance(value, str | int)
    ]
    return f'export INIT_CWD="$PWD" {shlex.join([f"npm_lifecycle_event={script}", *given])}\n'
