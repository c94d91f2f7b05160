"""VS Code's Stop hook: grade the trial, and show the verdict in the chat.

It never fails, and never asks the agent to go on, since that would tell it how it did.
"""

import io
import json
import logging
import sys
import time
from contextlib import suppress
from pathlib import Path

from skillbench.errors import SkillbenchError, explained
from skillbench.text import printable
from skillbench.workflows.vscode.booth import Booth

FLUSH_SECONDS = 12  # VS Code writes its file in batches, 5 seconds apart


def main(folder: Path) -> None:
    said, logger = io.StringIO(), logging.getLogger("skillbench")
    logger.addHandler(logging.StreamHandler(said))
    logger.setLevel(logging.INFO)
    try:
        with explained():
            booth = Booth.at(folder)
            _wait_for_spans(booth)
            logger.info("%s", booth.grade(has_stopped=True))
    except SkillbenchError as error:
        logger.error("Not graded. %s\nThen, to grade it: skillbench import %s", error, folder)
    print(json.dumps({"systemMessage": f"skillbench: {printable(said.getvalue().strip())}"}))


def _wait_for_spans(booth: Booth) -> None:
    deadline = time.monotonic() + FLUSH_SECONDS
    while time.monotonic() < deadline:
        with suppress(SkillbenchError):  # its first line may be half written
            if (found := booth.conversation()) and found.version and not found.setback(True):
                return
        time.sleep(0.5)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
