"""The default temperature and repeats: whichever give the narrowest interval in the time.

Where a repeat costs a whole trial, a new task tells more, and a greedy reply has the least noise.
Where it costs a few tokens, a task's pass rate over several samples tells more than one reply.
"""

from collections.abc import Sequence
from pathlib import Path

from skillbench.agents.edit.prompt import allows_begun_replies
from skillbench.models.pinning import settings_of
from skillbench.runs.options import Options
from skillbench.tasks.suite import Task

TEMPERATURE, REPEATS = 0.7, 6


def with_default_sampling(
    options: Options, tasks: Sequence[Task], root: Path, repeats_given: bool
) -> Options:
    """Sample, if every trial is `edit` filling in a reply on a model in this process."""
    is_edit = options.agents in ([], ["edit"]) and not (options.agent_cmd or options.repair)
    has_only_edits = all(task.kind in ("fix", "refactor") for task in tasks)
    if not (is_edit and has_only_edits) or options.endpoints:
        return options
    pinned = settings_of(options.models, options.settings, root)
    if not all(map(allows_begun_replies, pinned)):
        return options
    if not any(settings.has_temperature for settings in pinned):
        options = options.model_copy(
            update={"settings": options.settings | {"temperature": TEMPERATURE}}
        )
    elif not all(settings.temperature for settings in pinned):
        return options
    has_repeats = repeats_given or options.fix_bits_only
    return options if has_repeats else options.model_copy(update={"repeats": REPEATS})
