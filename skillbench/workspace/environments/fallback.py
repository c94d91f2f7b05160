"""Tell the user when an environment is not quite what the project's own installer would make."""

import logging
from functools import cache

log = logging.getLogger(__name__)


@cache
def warn_of_fallback(cause: str, effect: str) -> None:
    """Once in a process, however many commits meet it."""
    log.warning("%s. So %s.", cause.rstrip("."), effect)
