"""Choose the Python and the packages for a commit."""

import re
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from skillbench.storage import portable
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.host import Host
from skillbench.workspace.python import interpreters, uv
from skillbench.workspace.python.environment import build
from skillbench.workspace.python.local_packages import LocalPackages
from skillbench.workspace.python.requirements import name_of


def plan(
    draft: EnvironmentSpec,
    local: LocalPackages,
    tag: str | None,
    host: Host,
    more: Sequence[str] = (),
) -> EnvironmentSpec:
    """`draft`, with an environment that installs: the user's own, or one for its date."""
    settings, project, day = host.settings, local.main, draft.as_of or date.today()
    tagged = re.search(r"\d+(\.\d+)*", tag or "")
    version = project.version or (tagged[0] if tagged else "0")
    draft = draft.model_copy(update={"project_version": version})
    base = interpreters.named(settings.python, host.root)
    if base and base.is_ready:
        return draft.model_copy(update={"python": portable(base.python, host.root), "as_of": None})
    if base is None:
        chosen = settings.python
        base = interpreters.find(chosen) if chosen else interpreters.fitting(project, day)

    own = [name_of(project.name) for project in local.projects if project.name]
    core = [*local.declared.runtime, *settings.requirements, *more, "pytest"]
    core += project.build_requirements if draft.build or settings.setup else []
    core = [requirement for requirement in core if name_of(requirement) not in own]
    full, day = [*core, *local.declared.tests], max(day, base.settled)
    # Ever less faithful to the commit. With just `core`, what the tests miss is added later.
    choices: list[tuple[list[str], list[str], date | None]] = [
        *([(full, local.locked, day)] if local.locked else []),
        *((wanted, [], as_of) for as_of in (day, None) for wanted in (full, core)),
    ]
    errors = []
    for wanted, locked, as_of in choices:
        try:
            pins = uv.resolve(
                wanted,
                python=base.python,
                as_of=as_of,
                locked=locked,
                omit=own,
                indexes=local.indexes,
            )
            build(base, pins, as_of, local.indexes, host.environments)
        except SetupError as error:
            errors.append(error)
        else:
            update = {"python": base.version, "requirements": pins, "as_of": as_of}
            return draft.model_copy(update=update)
    raise errors[-1]


def as_recorded(choice: str | None, root: Path) -> str | None:
    """What `plan` would write down for this `--python`."""
    if named := interpreters.named(choice, root):
        return portable(named.python, root) if named.is_ready else named.version
    version = re.search(r"\d+\.\d+", choice or "")
    return version[0] if version else None
