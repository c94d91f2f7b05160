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
from skillbench.workspace.python.local_packages import LocalPackages, name_of


def plan(
    draft: EnvironmentSpec,
    local: LocalPackages,
    tag: str | None,
    host: Host,
    more: Sequence[str] = (),
) -> EnvironmentSpec:
    """Complete `draft` with the user's own environment, or with pins that are known to install.

    `tag` is the nearest git tag, for the project's version, and `more` are extra requirements.
    """
    settings, project, day = host.settings, local.main, draft.as_of or date.today()
    tagged = re.search(r"\d+(\.\d+)*", tag or "")
    version = project.version or (tagged[0] if tagged else "0")
    draft = draft.model_copy(update={"project_version": version})
    base = interpreters.named(settings.python, host.root)
    if base and base.is_ready:
        return draft.model_copy(update={"python": portable(base.python, host.root), "as_of": None})
    if base is None:
        chosen = settings.python
        base = interpreters.find(chosen) if chosen else interpreters.best_for(project, day)

    own = [name_of(project.name) for project in local.projects if project.name]
    core = [*local.declared.runtime, *settings.requirements, *more, "pytest"]
    if draft.build or settings.setup:
        core += project.build_requirements
    core = [requirement for requirement in core if name_of(requirement) not in own]
    full = [*core, *local.declared.tests]
    day = max(day, base.supported_from)
    # The most faithful to the commit comes first. What `core` leaves out can be added later.
    choices: list[tuple[list[str], list[str], date | None]] = [
        (full, [], day),
        (core, [], day),
        (full, [], None),
        (core, [], None),
    ]
    if local.locked:
        choices.insert(0, (full, local.locked, day))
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
