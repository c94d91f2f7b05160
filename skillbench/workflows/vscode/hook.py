"""VS Code's Stop hook: grade the trial, and show the verdict in the chat.

It never asks the agent to go on, since that would tell it how it did.
"""

import io
import json
import logging
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from skillbench.errors import SkillbenchError, explained
from skillbench.text import printable
from skillbench.workflows.vscode.booth import Booth
from skillbench.workflows.vscode.profile import DATABASE

FLUSH_SECONDS = 12  # VS Code writes its file in batches, 5 seconds apart


def main(folder: Path) -> None:
    said, logger = io.StringIO(), logging.getLogger("skillbench")
    logger.addHandler(logging.StreamHandler(said))
    logger.setLevel(logging.INFO)
    try:
        with explained():
            booth = Booth.at(folder)
            os.chdir(booth.ticket.root)
            _wait_for_spans(booth)
            logger.info("%s", booth.grade(has_stopped=True))
    except SkillbenchError as error:
        logger.error("Not graded. %s\nThen, to grade it: skillbench import %s", error, folder)
    print(json.dumps({"systemMessage": f"skillbench: {printable(said.getvalue().strip())}"}))


def _wait_for_spans(booth: Booth) -> None:
    """The database gets each span as it ends. Only the file says which version this is."""
    deadline = time.monotonic() + FLUSH_SECONDS
    while time.monotonic() < deadline:
        with suppress(SkillbenchError):  # its first line may be half written
            found, has_database = booth.conversation(), (booth.folder / DATABASE).exists()
            if found and found.version and (has_database or not found.setback(has_stopped=True)):
                return
        time.sleep(0.5)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
