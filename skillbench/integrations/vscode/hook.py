"""VS Code's Stop hook: grade the trial, and show the verdict in the chat.

It never asks the agent to go on, since that would tell it how it did.
"""

import io
import json
import logging
import os
import time
from contextlib import suppress
from pathlib import Path

from skillbench.errors import SkillbenchError, explained
from skillbench.integrations.vscode.profile import DATABASE
from skillbench.integrations.vscode.trial import TrialFolder
from skillbench.text import printable

FLUSH_SECONDS = 12  # VS Code writes its file in batches, 5 seconds apart


def on_stop(folder: Path) -> str:
    """Grade the trial in `folder`, and return the JSON that VS Code expects of a hook."""
    messages, logger = io.StringIO(), logging.getLogger("skillbench")
    logger.addHandler(logging.StreamHandler(messages))
    logger.setLevel(logging.INFO)
    try:
        with explained():
            trial = TrialFolder.at(folder)
            os.chdir(trial.spec.root)
            _wait_for_spans(trial)
            logger.info("%s", trial.grade(has_stopped=True))
    except SkillbenchError as error:
        logger.error("Not graded. %s\nThen, to grade it: skillbench import %s", error, folder)
    return json.dumps({"systemMessage": f"skillbench: {printable(messages.getvalue().strip())}"})


def _wait_for_spans(trial: TrialFolder) -> None:
    """The database gets each span at once, but only the file gives the harness's version."""
    deadline = time.monotonic() + FLUSH_SECONDS
    while time.monotonic() < deadline:
        with suppress(SkillbenchError):  # its first line may be half written
            conversation = trial.conversation()
            if conversation and conversation.version:
                has_database = (trial.folder / DATABASE).exists()
                if has_database or not conversation.setback(has_stopped=True):
                    return
        time.sleep(0.5)
